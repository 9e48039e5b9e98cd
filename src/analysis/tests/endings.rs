//! How bad a wait is that no timeout has caught.

use super::*;
use crate::evidence::{CutShort, Ending, Run};
use crate::report::model::Severity;

const WAITED: Duration = Duration::from_secs(10);

/// The severity of a wait behind a kernel that has stood still for ten seconds, in a job that was killed.
fn severity(change: impl FnOnce(&mut ProcessState, &mut Run)) -> Severity {
    let mut job = Builder::new(1);
    let spin = job.launch(1, "spin");
    job.call(1, Call::StreamSynchronize, Some(spin));
    (job.stream(1).stalled, job.0.stalls[0].wait.span.time) = (WAITED, WAITED);
    let mut run = Run { ending: Ending::Killed(Some(15)), ..Run::default() };
    change(&mut job.0, &mut run);
    let snapshots =
        vec![Snapshot { processes: vec![job.0], is_early: true, ..Snapshot::default() }];
    let found = crate::analysis::findings(&Job {
        limits: LIMITS,
        run: Some(run),
        snapshots,
        ..Job::default()
    });
    assert_eq!(found.len(), 1, "{found:#?}");
    found[0].severity
}

#[test]
fn a_stuck_wait_is_an_error_unless_it_or_its_streams_step_is_usual() {
    assert_eq!(severity(|_, _| {}), Severity::Error);
    assert_eq!(severity(|state, _| state.stalls[0].usual = WAITED), Severity::Info);
    assert_eq!(severity(|state, _| state.work.streams[0].last_step = WAITED / 2), Severity::Info);
}

#[test]
fn an_abort_is_usual_only_in_a_job_that_was_told_to_end() {
    for (was_told_to_end, expected) in [(false, Severity::Error), (true, Severity::Info)] {
        let found = severity(|state, run| {
            (state.stalls[0].usual, state.stalls[0].cut_short) = (WAITED, Some(CutShort::Abort));
            run.was_told_to_end = was_told_to_end;
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn a_call_that_may_be_slow_by_itself_is_no_error() {
    for (call, expected) in [
        (Call::ModuleLoadData, Severity::Warning),
        (Call::Init, Severity::Info),
        (Call::MemFree, Severity::Error),
    ] {
        let found = severity(|state, _| {
            state.work.streams.clear();
            state.stalls[0].wait.span.call = call;
            state.threads[0].call = Some(state.stalls[0].wait.span.clone());
        });
        assert_eq!(found, expected, "{call}");
    }
}
