//! The findings of `check`, which must not condemn a healthy machine.

use std::time::Duration;

use super::{SUSPECT_THE_GPU, failure};
use crate::abi::Code;
use crate::probe::environment::{Environment, VISIBLE_DEVICES};
use crate::probe::supervise::{Ending, Run, Stuck};
use crate::probe::worker::protocol::Failure;
use crate::report::model::{
    Cause, Finding, Kind, LatchRun, Neighbours, RoundCause, Severity, SoakRun, name_of,
};
use crate::units;

/// Any machine can stall once.
const TOLERATED_STALLS: u64 = 1;

/// The stalls of one cause in one part of the check.
pub struct Stalls<'a> {
    call: Option<&'a str>,
    /// Where they came, and why.
    place: String,
    pub count: u64,
    worst_ms: f64,
    /// Whether a busy host or another process is known to have caused them.
    excused: bool,
}

pub fn stalls<'a>(windows: Option<&'a LatchRun>, soaks: &'a [SoakRun]) -> Vec<Stalls<'a>> {
    let in_windows = windows.into_iter().flat_map(|run| &run.stalls).map(|stall| Stalls {
        call: Some(&stall.call),
        place: format!("the latch window ({})", name_of(stall.cause)),
        count: stall.count,
        worst_ms: stall.duration_ms,
        excused: false,
    });
    let in_soaks = soaks.iter().flat_map(|run| {
        run.stall_causes.iter().map(move |total| Stalls {
            call: run.worst_stalls.iter().find(|s| s.cause == total.cause).map(|s| s.call.as_str()),
            place: format!("the {} wait ({})", name_of(run.wait), name_of(total.cause)),
            count: total.count,
            worst_ms: total.max_ms,
            excused: excuses(total.cause, run.neighbours.as_ref()),
        })
    });
    in_windows.chain(in_soaks).collect()
}

/// A sick GPU also starts its kernels late, so sharing is an excuse only if the other process was seen.
fn excuses(cause: RoundCause, neighbours: Option<&Neighbours>) -> bool {
    match cause {
        RoundCause::HostDescheduled | RoundCause::CpuThrottled => true,
        RoundCause::GpuShared => neighbours.is_some_and(|seen| seen.other_processes > 0),
        _ => false,
    }
}

/// Turns what the latch and each soak found on one GPU into that GPU's findings: its stalls are
/// judged together, and a warning that several wait modes give is given once.
pub fn findings(parts: Vec<Finding>, stalls: &[Stalls], threshold: Duration) -> Vec<Finding> {
    // The launch that blocks under such a variable is no stall of the GPU's.
    let launches_block = parts.iter().any(|finding| finding.has_cause(Cause::LaunchBlocking));
    let mut findings: Vec<Finding> = Vec::new();
    for finding in parts.into_iter().filter(|finding| finding.kind != Kind::Stall) {
        if finding.severity == Severity::Error || findings.iter().all(|f| f.kind != finding.kind) {
            findings.push(finding);
        }
    }
    if !launches_block {
        findings.extend(
            [false, true]
                .map(|excused| stall_finding(stalls, excused, threshold))
                .into_iter()
                .flatten(),
        );
    }
    findings
}

fn stall_finding(stalls: &[Stalls], excused: bool, threshold: Duration) -> Option<Finding> {
    let stalls = || stalls.iter().filter(|stalls| stalls.excused == excused);
    let worst = stalls().max_by(|a, b| a.worst_ms.total_cmp(&b.worst_ms))?;
    let count: u64 = stalls().map(|stalls| stalls.count).sum();
    let (severity, remedy) = if excused {
        (Severity::Warning, "The machine was busy, so this is not held against the GPU.")
    } else if count > TOLERATED_STALLS {
        (Severity::Error, "Run `gpu-streamdiag soak --wait all` on this GPU to learn more.")
    } else {
        (
            Severity::Warning,
            "It did not repeat. If this GPU keeps warning, run `gpu-streamdiag soak` on it.",
        )
    };
    let message =
        format!("{} of over {}", units::counted(count, "stall"), units::duration(threshold));
    let call = worst.call.map(|call| format!("{call}, in ")).unwrap_or_default();
    let finding = Finding::new(severity, Kind::Stall, message)
        .detail(format!(
            "The longest took {} in {call}{}.",
            units::millis(worst.worst_ms),
            worst.place
        ))
        .remedy(remedy)
        .evidence("count", count)
        .evidence("blocked_ms", worst.worst_ms);
    Some(Finding { call: worst.call.map(str::to_owned), ..finding })
}

/// Whether a failure leaves the machine with no GPU. A driver that is still starting, an MPS server
/// that refuses and a lack of memory all say nothing about the GPUs.
fn hides_every_gpu(failure: &Failure) -> bool {
    match failure {
        Failure::Driver(error) => {
            let code = error.code;
            !(code.is_temporary() || code.is_mps_refusal() || code == Code::OUT_OF_MEMORY)
        }
        failure => matches!(failure, Failure::NoLibrary { .. }),
    }
}

/// Nothing is missing until the driver has been asked, and has answered or refused.
pub fn missing_gpus(expected: u64, runs: &[Run], environment: &Environment) -> Option<Finding> {
    let visible: u64 = runs.iter().map(|run| run.log.devices.len() as u64).sum();
    let refusal = |run: &Run| match &run.ending {
        Some(Ending::Failed(refusal)) if hides_every_gpu(refusal) => {
            Some(failure::finding(refusal, &run.log, environment).message)
        }
        _ => None,
    };
    let found = format!("found {visible} of {}", units::counted(expected, "expected GPU"));
    let message = match visible {
        // The cause leads, since a drain reason has room for little else.
        0 => format!("{}: {found}", runs.iter().find_map(refusal)?),
        _ if visible < expected => found,
        _ => return None,
    };
    let mut finding = Finding::error(Kind::MissingGpu, message)
        .remedy("Compare nvidia-smi -L with lspci, and look for Xid messages in the kernel log (dmesg).")
        .evidence("expected", expected)
        .evidence("observed", visible);
    let present: Vec<_> =
        runs.iter().flat_map(|run| &run.log.devices).map(|gpu| gpu.pci_address.as_str()).collect();
    if !present.is_empty() {
        finding = finding.detail(format!("Present: {}.", present.join(", ")));
    }
    if let Some(value) = environment.get(VISIBLE_DEVICES) {
        finding = finding.detail(format!("{VISIBLE_DEVICES} is \"{value}\", which can hide GPUs."));
    }
    Some(finding)
}

/// For a worker that the deadline stopped. `hung` is whether it had stood still for the hang timeout.
pub fn overdue(stuck: Option<&Stuck>, hung: bool) -> Finding {
    let stuck = stuck.filter(|stuck| !stuck.for_time.is_zero());
    let call = stuck.and_then(|stuck| stuck.thread.call).map(|(call, _)| call.to_string());
    let standstill = stuck.map(|stuck| {
        let what = call.as_deref().unwrap_or("a wait for the GPU");
        format!("At the deadline, {what} had taken {}.", units::duration(stuck.for_time))
    });
    let finding = if hung {
        Finding::error(Kind::Hang, "the driver's start-up stood still until the deadline")
            .remedy(format!("Without persistence mode start-up is slow, so try a longer --deadline. {SUSPECT_THE_GPU}"))
            .cause(Cause::StartUp)
    } else {
        Finding::setup(Cause::Deadline, "the deadline expired before the check was complete")
            .detail("Nothing had stood still for the hang timeout.")
            .remedy("Raise --deadline.")
    };
    Finding { call, ..standstill.into_iter().fold(finding, Finding::detail) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn some(count: u64, excused: bool) -> Stalls<'static> {
        Stalls { call: None, place: String::new(), count, worst_ms: 1.0, excused }
    }

    fn judged(parts: Vec<Finding>, counts: &[u64]) -> Vec<(Kind, Severity)> {
        let stalls: Vec<_> = counts.iter().map(|&count| some(count, false)).collect();
        findings(parts, &stalls, Duration::ZERO).iter().map(|f| (f.kind, f.severity)).collect()
    }

    #[test]
    fn a_stall_fails_only_when_it_repeats_in_whichever_part() {
        let part = || vec![Finding::error(Kind::Stall, "")];
        assert_eq!(judged(Vec::new(), &[]), []);
        assert_eq!(judged(part(), &[1]), [(Kind::Stall, Severity::Warning)]);
        assert_eq!(judged(part(), &[2]), [(Kind::Stall, Severity::Error)]);
        assert_eq!(judged(part(), &[1, 1]), [(Kind::Stall, Severity::Error)]);
    }

    #[test]
    fn stalls_that_a_busy_machine_explains_do_not_count() {
        let found = findings(Vec::new(), &[some(1, false), some(9, true)], Duration::ZERO);
        assert!(found.len() == 2 && found.iter().all(|f| f.severity == Severity::Warning));

        let other = Neighbours { other_processes: 1, ..Neighbours::default() };
        assert!(
            excuses(RoundCause::CpuThrottled, None) && excuses(RoundCause::GpuShared, Some(&other))
        );
        assert!(!excuses(RoundCause::GpuShared, Some(&Neighbours::default())));
        assert!(!excuses(RoundCause::Unknown, Some(&other)));
    }

    #[test]
    fn warnings_are_given_once_and_errors_all_kept() {
        let [shared, broken] =
            [Finding::warning(Kind::GpuShared, ""), Finding::error(Kind::EventContract, "")];
        let kinds = judged(vec![shared.clone(), broken.clone(), shared, broken], &[]);
        let kinds: Vec<_> = kinds.into_iter().map(|found| found.0).collect();
        assert_eq!(kinds, [Kind::GpuShared, Kind::EventContract, Kind::EventContract]);
    }
}
