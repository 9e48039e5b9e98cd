//! The findings of `check`, which must not condemn a healthy machine.

use std::time::Duration;

use super::SUSPECT_THE_GPU;
use super::environment::{Environment, VISIBLE_DEVICES};
use crate::report::model::{Finding, Kind, LatchRun, Severity, SoakRun, name_of};
use crate::supervise::{Ending, Run, Stuck};
use crate::units;
use crate::worker::protocol::Failure;

/// Any machine can stall once.
pub const TOLERATED_STALLS: u64 = 1;

/// The stalls of one call in one part of the check.
pub struct Stalls<'a> {
    call: &'a str,
    place: String,
    pub count: u64,
    worst_ms: f64,
}

pub fn stalls<'a>(windows: Option<&'a LatchRun>, soaks: &'a [SoakRun]) -> Vec<Stalls<'a>> {
    let in_windows = windows.into_iter().flat_map(|run| &run.stalls).map(|stall| Stalls {
        call: &stall.call,
        place: format!("in the latch window ({})", name_of(stall.cause).replace('-', " ")),
        count: stall.count,
        worst_ms: stall.duration_ms,
    });
    let in_soaks = soaks.iter().filter_map(|run| {
        run.worst_stalls.first().map(|worst| Stalls {
            call: &worst.call,
            place: format!("in the {} wait", name_of(run.wait)),
            count: run.stall_count,
            worst_ms: worst.duration_ms,
        })
    });
    in_windows.chain(in_soaks).collect()
}

/// Turns what the latch and each soak found on one GPU into that GPU's findings: its stalls are
/// judged together, and a warning that several wait modes give is given once.
pub fn findings(parts: Vec<Finding>, stalls: &[Stalls], threshold: Duration) -> Vec<Finding> {
    // The launch that blocks under such a variable is no stall of the GPU's.
    let excused = parts.iter().any(|finding| {
        finding.evidence.get("cause").is_some_and(|cause| cause == "launch-blocking")
    });
    let mut findings: Vec<Finding> = Vec::new();
    for finding in parts.into_iter().filter(|finding| finding.kind != Kind::Stall) {
        if finding.severity == Severity::Error || findings.iter().all(|f| f.kind != finding.kind) {
            findings.push(finding);
        }
    }
    findings.extend(stall_finding(stalls, threshold).filter(|_| !excused));
    findings
}

fn stall_finding(stalls: &[Stalls], threshold: Duration) -> Option<Finding> {
    let worst = stalls.iter().max_by(|a, b| a.worst_ms.total_cmp(&b.worst_ms))?;
    let count: u64 = stalls.iter().map(|stalls| stalls.count).sum();
    let message =
        format!("{} of over {}", units::counted(count, "stall"), units::duration(threshold));
    let evidence =
        format!("{} took {} {}.", worst.call, units::millis(worst.worst_ms), worst.place);
    let finding = if count > TOLERATED_STALLS {
        Finding::error(Kind::Stall, message)
            .detail(format!("At worst, {evidence}"))
            .remedy("Run `gpu-streamdiag soak --wait all` on this GPU to learn the cause.")
    } else {
        Finding::warning(Kind::Stall, message)
            .detail(evidence)
            .detail("It did not repeat.")
            .remedy("If this GPU keeps warning, run `gpu-streamdiag soak` on it.")
    };
    Some(finding.call(worst.call).evidence("count", count).evidence("blocked_ms", worst.worst_ms))
}

/// Nothing is missing until the driver has been asked, and has answered or refused.
pub fn missing_gpus(expected: u64, runs: &[Run], environment: &Environment) -> Option<Finding> {
    let visible: u64 = runs.iter().map(|run| run.log.devices.len() as u64).sum();
    let refused = |run: &Run| {
        matches!(run.ending, Some(Ending::Failed(Failure::Driver(_) | Failure::NoLibrary { .. })))
    };
    if visible >= expected || (visible == 0 && !runs.iter().any(refused)) {
        return None;
    }
    let message = format!("found {visible} of {}", units::counted(expected, "expected GPU"));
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
            .evidence("cause", "start-up")
    } else {
        Finding::setup("deadline", "the deadline expired before the check was complete")
            .detail("Nothing had stood still for the hang timeout.")
            .remedy("Raise --deadline.")
    };
    Finding { call, ..standstill.into_iter().fold(finding, Finding::detail) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(parts: Vec<Finding>, counts: &[u64]) -> Vec<(Kind, Severity)> {
        let stalls = |&count| Stalls { call: "cuX", place: String::new(), count, worst_ms: 1.0 };
        let stalls: Vec<_> = counts.iter().map(stalls).collect();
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
    fn warnings_are_given_once_and_errors_all_kept() {
        let [shared, broken] =
            [Finding::warning(Kind::GpuShared, ""), Finding::error(Kind::EventContract, "")];
        let kinds = judged(vec![shared.clone(), broken.clone(), shared, broken], &[]);
        let kinds: Vec<_> = kinds.into_iter().map(|found| found.0).collect();
        assert_eq!(kinds, [Kind::GpuShared, Kind::EventContract, Kind::EventContract]);
    }
}
