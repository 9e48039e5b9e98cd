//! What the way in which a worker ended says about the machine.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::{SUSPECT_THE_GPU, failure};
use crate::cuda::Awaited;
use crate::probe::environment::Environment;
use crate::probe::supervise::{Ending, Run, Stuck};
use crate::report::model::{Cause, Finding, Kind};
use crate::system::signals;
use crate::units;

/// An interrupted worker that had been stuck for this long is worth a warning.
const NOTEWORTHY: Duration = Duration::from_millis(250);

pub fn findings(run: &Run, environment: &Environment) -> Vec<Finding> {
    let ending = run.ending.as_ref().and_then(|ending| match ending {
        Ending::Finished => None,
        Ending::Failed(failure) => Some(failure::finding(failure, &run.log, environment)),
        Ending::Hung(stuck) if run.log.startup.is_none() => Some(startup_hang(stuck)),
        Ending::Hung(stuck) => Some(hang(stuck)),
        Ending::Overdue { stuck, hung } => Some(super::check::overdue(stuck.as_ref(), *hung)),
        Ending::Died { status, output } => Some(death(*status, output)),
        Ending::LeftStopped(time) => Some(
            Finding::setup(
                Cause::WorkerStopped,
                "the worker process was stopped and never resumed",
            )
            .detail(format!(
                "It stayed stopped for {} while its supervisor ran.",
                units::duration(*time)
            ))
            .remedy("Suspend and resume the whole process group."),
        ),
        Ending::Interrupted(stuck) => stuck.as_ref().and_then(|stuck| {
            let grace = run.job.soaks().map(|(_, plan)| plan.allowance).max().unwrap_or_default();
            (stuck.for_time >= NOTEWORTHY + grace).then(|| interrupted_wait(stuck))
        }),
    });
    let left_behind = run.left_behind.map(|pid| {
        Finding::warning(Kind::Hang, format!("worker process {pid} was killed, but has not ended"))
            .remedy("It is still inside the kernel. If it stays, the GPU needs a reset or the machine a reboot.")
            .evidence("pid", pid)
    });
    ending.into_iter().chain(left_behind).collect()
}

/// Says which it is: a call that never came back, a GPU that never finished, or a lost wake-up.
fn hang(stuck: &Stuck) -> Finding {
    let Stuck { thread, for_time } = stuck;
    let time = units::duration(*for_time);
    let waiting_in = thread.call.map(|(call, _)| call).filter(|call| call.is_explicit_wait());
    let waiter = waiting_in.map_or("The wait".into(), |call| call.to_string());
    let hang = |cause, message: &str| {
        Finding::error(Kind::Hang, message).cause(cause).remedy(SUSPECT_THE_GPU)
    };

    let finding = match (stuck.blocked_call(), thread.awaited, thread.kernel_finished) {
        (Some(call), _, finished) => {
            let finding = hang(Cause::DriverCall, &format!("{call} never came back")).detail(format!("It was still blocked after {time}."));
            match finished {
                Some(true) => finding.detail("The kernel had finished, so the call was not waiting for it."),
                Some(false) => finding.detail("The kernel had not finished either."),
                None => finding,
            }
        }
        (None, Some(Awaited::LatchStart), _) => hang(Cause::LatchNeverStarted, "the latch kernel never started")
            .detail(format!("Its launch was accepted, but the GPU had not run it after {time}."))
            .remedy(format!("See with nvidia-smi whether another process occupies the GPU. {SUSPECT_THE_GPU}")),
        (None, _, Some(false)) => hang(Cause::GpuNeverFinished, "the GPU never finished a kernel")
            .detail(format!("{waiter} had lasted {time}, and the kernel had not stored its result.")),
        (None, _, Some(true)) if thread.is_busy() => Finding::error(Kind::LostWakeup, "the GPU finished, but the wake-up was lost")
            .cause(Cause::LostWakeup)
            .detail(format!("The kernel's result was in host memory, but {} had not ended after {time}.", waiting_in.map_or("the wait", |call| call.name())))
            .remedy("Never sleep on one notification alone: query the stream again on a timer. Report this to NVIDIA."),
        (None, _, None) if thread.is_busy() => hang(Cause::Wait, "a wait never ended").detail(format!("{waiter} had lasted {time}.")),
        (None, ..) => Finding::setup(Cause::WorkerStuck, "the worker made no progress outside the driver")
            .detail(format!("No thread was in a driver call, and none had moved for {time}."))
            .remedy("Check for a frozen cgroup or a starved machine. Otherwise this is a bug in gpu-streamdiag."),
    };
    let call = stuck.blocked_call().or(waiting_in).map(|call| call.to_string());
    Finding { call, ..finding }.evidence("blocked_ms", units::to_millis(*for_time))
}

fn startup_hang(stuck: &Stuck) -> Finding {
    let call = stuck.thread.call.map(|(call, _)| call.to_string());
    let place = call.as_deref().unwrap_or("Loading the driver");
    let finding = Finding::error(Kind::Hang, "the driver's start-up never ended")
        .detail(format!("{place} had taken {} when --init-timeout ran out.", units::duration(stuck.for_time)))
        .remedy(format!("Without persistence mode start-up is slow, so try a longer --init-timeout. {SUSPECT_THE_GPU}"))
        .cause(Cause::StartUp);
    Finding { call, ..finding }
}

fn interrupted_wait(stuck: &Stuck) -> Finding {
    let call = stuck.blocked_call().map(|call| call.to_string());
    let what = call.as_deref().unwrap_or("a wait for the GPU");
    let message = format!(
        "{what} had been blocked for {} at the interruption",
        units::duration(stuck.for_time)
    );
    let finding = Finding::warning(Kind::LongWait, message)
        .remedy("Let the run reach its timeout to learn whether this is a hang.");
    Finding { call, ..finding }
}

fn death(status: ExitStatus, output: &str) -> Finding {
    let finding = match status.signal() {
        Some(signal @ (libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGABRT | libc::SIGTRAP)) => {
            Finding::error(Kind::Crash, format!("the process that called the driver crashed with {}", signals::name(signal)))
                .remedy("Check that the driver's libraries are all of one version. If they are, report this to NVIDIA.")
                .evidence("signal", signal)
        }
        // Neither the driver nor the GPU sends these, so they are not to blame.
        Some(signal) => Finding::setup(Cause::WorkerKilled, format!("the worker process was killed by {}", signals::name(signal)))
            .remedy("Look for the out-of-memory killer (dmesg) or a scheduler's limit, and run again.")
            .evidence("signal", signal),
        None => Finding::setup(Cause::WorkerExited, format!("the worker process ended early ({status})"))
            .remedy("Run again with -v. If nothing else explains it, this is a bug in gpu-streamdiag."),
    };
    if output.is_empty() { finding } else { finding.detail(format!("Its last output: {output}")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::Call;
    use crate::abi::Code;
    use crate::cuda::ThreadView;
    use crate::cuda::{self};
    use crate::probe::worker::protocol::{Failure, Job};
    use crate::report::model::Verdict;

    const LONG: Duration = Duration::from_secs(10);
    const BRIEF: Duration = Duration::from_micros(1);

    fn cause(
        call: Option<(Call, Duration)>,
        awaited: Option<Awaited>,
        kernel_finished: Option<bool>,
    ) -> String {
        let thread = ThreadView { progress: 1, call, awaited, kernel_finished };
        hang(&Stuck { thread, for_time: LONG }).evidence["cause"].as_str().unwrap().into()
    }

    #[test]
    fn a_stuck_wait_is_told_apart_by_what_the_kernel_did() {
        let kernel = Some(Awaited::Kernel);
        for call in [None, Some((Call::StreamQuery, BRIEF)), Some((Call::StreamSynchronize, LONG))]
        {
            assert_eq!(cause(call, kernel, Some(false)), "gpu-never-finished");
            assert_eq!(cause(call, kernel, Some(true)), "lost-wakeup");
            assert_eq!(cause(call, kernel, None), "wait");
        }
    }

    #[test]
    fn one_query_that_blocks_is_the_drivers_fault_whatever_the_kernel_did() {
        for finished in [None, Some(false), Some(true)] {
            assert_eq!(
                cause(Some((Call::StreamQuery, LONG)), Some(Awaited::Kernel), finished),
                "driver-call"
            );
        }
    }

    #[test]
    fn a_standstill_outside_the_driver_does_not_blame_the_gpu() {
        assert_eq!(cause(None, None, None), "worker-stuck");
    }

    fn ended(ending: Ending, left_behind: Option<u32>) -> Vec<Finding> {
        let run = Run { ending: Some(ending), left_behind, ..Run::new(Job::survey(&[])) };
        findings(&run, &Environment::new())
    }

    #[test]
    fn endings_that_the_simulated_driver_cannot_produce_are_no_pass() {
        let refused = |code| Ending::Failed(cuda::Error { call: Call::Init, code }.into());
        for (ending, cause) in [
            (Ending::LeftStopped(LONG), "worker-stopped"),
            (Ending::Failed(Failure::AlwaysSuspended), "suspended"),
            (refused(Code::SYSTEM_NOT_READY), "system-not-ready"),
            (refused(Code::JIT_COMPILER_NOT_FOUND), "no-ptx-compiler"),
            (refused(Code(12345)), "start-up"),
        ] {
            let found = ended(ending, None);
            assert_eq!(found[0].evidence["cause"], cause);
            assert_eq!(Verdict::of(&found, false, false), Verdict::Error, "{cause}");
        }
        let found = ended(Ending::Failed(Failure::LaunchWaits), None);
        assert_eq!(Verdict::of(&found, false, false), Verdict::Fail);
    }

    #[test]
    fn a_worker_that_cannot_be_killed_is_named() {
        assert_eq!(ended(Ending::Finished, Some(42))[0].evidence["pid"], 42);
    }
}
