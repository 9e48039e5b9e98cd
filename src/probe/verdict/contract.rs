//! The event contract: what each query must answer.

use crate::abi::Call;
use crate::abi::Code;
use crate::probe::experiments::latch::{Answer, Elapsed, Query, Seen};
use crate::report::model::{CheckStatus, ContractCheck};
use crate::units;

/// A query's name, its wording, its call, and the one right answer.
fn rule(query: Query) -> (&'static str, &'static str, Call, Code) {
    use Call::{EventElapsedTime as ElapsedTime, EventQuery, StreamQuery};
    match query {
        Query::ElapsedEndIncomplete => {
            ("elapsed-end-incomplete", "elapsed, end incomplete", ElapsedTime, Code::NOT_READY)
        }
        Query::ElapsedStartIncomplete => {
            ("elapsed-start-incomplete", "elapsed, start incomplete", ElapsedTime, Code::NOT_READY)
        }
        Query::ElapsedBothIncomplete => {
            ("elapsed-both-incomplete", "elapsed, both incomplete", ElapsedTime, Code::NOT_READY)
        }
        Query::EventIncomplete => {
            ("event-incomplete", "event query, held", EventQuery, Code::NOT_READY)
        }
        Query::StreamHeld => ("stream-held", "stream query, held", StreamQuery, Code::NOT_READY),
        Query::ElapsedNeverRecorded => {
            ("elapsed-never-recorded", "elapsed, never recorded", ElapsedTime, Code::INVALID_HANDLE)
        }
        Query::ElapsedUntimed => {
            ("elapsed-untimed", "elapsed, untimed event", ElapsedTime, Code::INVALID_HANDLE)
        }
        Query::EventComplete => {
            ("event-complete", "event query, released", EventQuery, Code::SUCCESS)
        }
        Query::StreamIdle => ("stream-idle", "stream query, released", StreamQuery, Code::SUCCESS),
        Query::ElapsedComplete => {
            ("elapsed-complete", "elapsed, released", ElapsedTime, Code::SUCCESS)
        }
    }
}

/// Judges every answer that one window got.
pub fn judge(seen: &Seen) -> impl Iterator<Item = ContractCheck> {
    seen.answers.iter().map(judge_answer).chain(seen.elapsed.as_ref().map(judge_elapsed))
}

fn judge_answer(answer: &Answer) -> ContractCheck {
    let (name, question, call, expected) = rule(answer.query);
    let status = if expected == Code::NOT_READY && !answer.held {
        CheckStatus::Inconclusive
    } else {
        status(answer.code == expected)
    };
    check(name, question, call, [expected.name_or_number(), answer.code.name_or_number()], status)
}

fn judge_elapsed(elapsed: &Elapsed) -> ContractCheck {
    let expected =
        format!("{} to {}", units::duration(elapsed.at_least), units::duration(elapsed.at_most));
    let answers = [expected, units::millis(elapsed.device_ms.into())];
    check(
        "elapsed-agrees",
        "elapsed, by host's clock",
        Call::EventElapsedTime,
        answers,
        status(elapsed.agrees()),
    )
}

fn status(right: bool) -> CheckStatus {
    if right { CheckStatus::Passed } else { CheckStatus::Violated }
}

fn check(
    name: &str,
    question: &str,
    call: Call,
    [expected, observed]: [String; 2],
    status: CheckStatus,
) -> ContractCheck {
    ContractCheck {
        name: name.into(),
        question: question.into(),
        call: call.to_string(),
        expected,
        observed,
        status,
        passed: u64::from(status == CheckStatus::Passed),
        violated: u64::from(status == CheckStatus::Violated),
        inconclusive: u64::from(status == CheckStatus::Inconclusive),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::CheckStatus::{Inconclusive, Passed, Violated};
    use super::Query::*;
    use super::*;

    const WHILE_HELD: [Query; 5] = [
        ElapsedEndIncomplete,
        ElapsedStartIncomplete,
        ElapsedBothIncomplete,
        EventIncomplete,
        StreamHeld,
    ];

    fn status_of(query: Query, code: Code, held: bool) -> CheckStatus {
        judge_answer(&Answer { query, code, held }).status
    }

    #[test]
    fn success_is_a_violation_only_while_the_latch_holds() {
        for query in WHILE_HELD {
            assert_eq!(status_of(query, Code::NOT_READY, true), Passed);
            assert_eq!(status_of(query, Code::SUCCESS, true), Violated);
            assert_eq!(status_of(query, Code::SUCCESS, false), Inconclusive);
        }
    }

    #[test]
    fn unusable_events_must_be_refused_held_or_not() {
        for query in [ElapsedNeverRecorded, ElapsedUntimed] {
            assert_eq!(status_of(query, Code::INVALID_HANDLE, false), Passed);
            assert_eq!(status_of(query, Code::SUCCESS, false), Violated);
        }
    }

    #[test]
    fn everything_must_be_ready_after_the_release() {
        for query in [EventComplete, StreamIdle, ElapsedComplete] {
            assert_eq!(status_of(query, Code::SUCCESS, false), Passed);
            assert_eq!(status_of(query, Code::NOT_READY, false), Violated);
        }
    }

    #[test]
    fn the_elapsed_time_must_lie_within_the_hosts_bounds() {
        let (at_least, at_most) = (Duration::from_millis(2), Duration::from_millis(3));
        let statuses = [0.0, 2.5, 4.0, f32::NAN]
            .map(|device_ms| judge_elapsed(&Elapsed { device_ms, at_least, at_most }).status);
        assert_eq!(statuses, [Violated, Passed, Violated, Violated]);
    }
}
