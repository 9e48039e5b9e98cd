//! Waits whose cause is on the host, in words.

use std::time::Duration;

use serde_json::json;

use super::{call_name, headline, plain};
use crate::analysis::advice::{self, Reason};
use crate::analysis::diagnosis::{Diagnosis, Source, State, Waiting};
use crate::analysis::problem::{Cycle, ProcessGroup, Standstill};
use crate::analysis::{places, roots};
use crate::evidence::{CallSpan, LockKind, Owner};
use crate::report::model::{Cause, Finding, Root, What, process_name};
use crate::units;

fn of_parent(parent: &Root) -> Option<String> {
    let place = parent.location.as_ref()?.short_with_function();
    Some(format!("Its parent, {}, is at {place}.", process_name(parent.pid, parent.rank)))
}

pub fn cycle(diagnosis: &Diagnosis, cycle: Cycle, parent: Option<&Root>) -> Finding {
    let new = |message: &str| headline(diagnosis, message.into());
    let finding = match cycle {
        Cycle::Callback { time, through_gil } => new(&format!("a host callback does not return, and {} waits for it", call_name(diagnosis)))
            .detail(format!("The callback has run for {}.", units::duration(time)))
            .remedy(match through_gil {
                true => "Release the GIL around the call (Py_BEGIN_ALLOW_THREADS, `with nogil`), or keep Python out of the callback.",
                false => "A callback must not wait for anything that a thread holds while it calls CUDA. Hand its work to a thread of your own.",
            }),
        Cycle::OwnLock => new("a thread waits for a lock that it holds itself")
            .remedy("Release the lock before the call that takes it again, or use a recursive mutex."),
        Cycle::Gil => new("threads wait for each other in a cycle through the GIL")
            .remedy("Release the GIL before waiting for a lock or a thread (Py_BEGIN_ALLOW_THREADS, `with nogil`)."),
        Cycle::Locks => new("threads wait for each other in a cycle")
            .remedy("Take the locks in the same order everywhere, and hold none while waiting for another thread."),
        Cycle::Joins => new("threads wait for each other in a cycle").remedy("Let no thread join one that waits for it."),
    };
    finding.details(parent.and_then(of_parent))
}

pub fn abandoned_lock(
    diagnosis: &Diagnosis,
    kind: LockKind,
    owner: Owner,
    parent: Option<&Root>,
) -> Finding {
    let process =
        diagnosis.root.as_ref().map(|root| process_name(root.pid, root.rank)).unwrap_or_default();
    let (at, noun) = (places::at(diagnosis.site.as_ref()), roots::lock_noun(kind));
    let new = |fate| plain(diagnosis, format!("{process} waits{at} for a {noun} {fate}"));
    let finding = match owner {
        Owner::BeforeFork(tid) => new("that was left locked by a fork")
            .detail("A fork copies each lock as it is, but not the thread that would release it.")
            .remedy("Start workers with spawn or forkserver, as multiprocessing_context=\"spawn\" does for a DataLoader, or fork before any thread is started.")
            .evidence("owner", tid),
        Owner::Gone(tid) | Owner::Thread { tid, .. } => new("whose owner has ended")
            .remedy("Release the lock on every path, with a guard. If its owner can be killed, make it a robust mutex.")
            .evidence("owner", tid),
        Owner::Readers => new("that readers hold"),
    };
    finding.details(parent.and_then(of_parent))
}

pub fn long_callback(diagnosis: &Diagnosis, time: Duration) -> Finding {
    headline(diagnosis, format!("a host callback has been running for {}", units::duration(time)))
        .detail("Its stream and all other callbacks wait meanwhile.")
        .remedy("Keep callbacks short, and hand whatever can block to a thread of your own.")
}

pub fn blocked(
    diagnosis: &Diagnosis,
    wait: &Waiting,
    span: &CallSpan,
    launches_block: bool,
) -> Finding {
    let (call, time, new) =
        (span.call, units::duration(wait.time), |message| headline(diagnosis, message));
    let verb = match diagnosis.cause {
        Some(Cause::StartUp) => {
            return new(format!("{call} has been starting the driver for {time}"))
                .remedy("Without persistence mode start-up is slow, so try a longer --init-timeout. Then run `gpu-streamdiag check`.");
        }
        Some(Cause::CallbackQueued) => {
            return new(format!("the program has been idle for {time}, with a host callback still queued"))
                .remedy("If a kernel has faulted, the callback will never run. Query the stream on a timer while you sleep.");
        }
        _ if diagnosis.root.as_ref().is_some_and(|root| root.what == What::Thread) => {
            return new(format!("{call} has waited for {time} for a thread that is busy"))
                .remedy("Look at what that thread is doing.");
        }
        Some(Cause::Polling) => "has been answering \"not ready\"",
        Some(Cause::ExplicitWait) => "has waited",
        _ => "has been blocked",
    };
    let finding = new(format!("{call} {verb} for {time}"))
        .detail("No unfinished work that watch knows of explains it.");
    match advice::reason(span, launches_block) {
        Reason { cause: Cause::Allocation | Cause::Module, why, cure } => finding.detail(why).remedy(cure),
        _ => finding.remedy("It may wait for another process, or for the driver itself. See with nvidia-smi whether the GPU is busy, and look for Xid messages in dmesg."),
    }
}

pub fn lost_callback(diagnosis: &Diagnosis) -> Finding {
    headline(diagnosis, "a host function never ran after a device error".into())
        .detail("The driver drops the queued host functions of a context that has faulted, so whatever sleeps until one runs sleeps for ever.")
        .remedy("Query the stream on a timer while you sleep, or use cuStreamAddCallback, which runs with the error.")
}

pub fn silence(diagnosis: &Diagnosis, wait: &Waiting) -> Finding {
    headline(diagnosis, format!("the program has been silent for {} since its last host callback returned", units::duration(wait.time)))
        .detail("This is only a suspicion: it has made no CUDA call and used next to no processor time, so the callback may have failed to wake it.")
        .remedy("Never sleep on one notification alone: query the stream again on a timer.")
}

pub fn standstill(diagnosis: &Diagnosis, wait: &Waiting, standstill: &Standstill) -> Finding {
    let time = units::duration(wait.time);
    let message = match wait.source {
        Source::Attach { .. } => format!("nothing in the job has moved for {time}"),
        Source::Early => format!("the job had given the GPU no work for {time} when it was ended"),
        Source::Timeout => format!("the job has given the GPU no work for {time}"),
    };
    let remedy = match (wait.source, wait.state, standstill.timeout) {
        (Source::Attach { .. }, ..) => "No deadlock is proven, so it may only be idle. If it should be working, look at what those lines wait for.".into(),
        (_, State::Harmless, None) => "If the job must never be idle for this long, say so with --idle-timeout.".into(),
        (_, State::Harmless, Some(timeout)) => format!("It counts as a hang after {}.", units::duration(timeout)),
        _ => "Look at what those lines wait for. If such a pause is expected, raise --idle-timeout.".to_owned(),
    };
    let roots = diagnosis.root.iter().flat_map(|root| root.candidates.iter().chain([root]));
    let groups = standstill.groups.iter().zip(roots).map(|(ProcessGroup { who, text, .. }, root)| {
        let place = root.location.as_ref().map(|place| place.key().to_string());
        json!({"who": who, "count": root.count, "busy": root.busy, "place": place, "text": text})
    });
    let innermost = standstill.groups.iter().filter_map(|group| {
        Some(format!("The wait of {} is {}.", group.who, group.wait_within.as_ref()?))
    });
    let unfinished = standstill.unfinished.iter().map(|root| {
        format!(
            "The GPU has not finished {}{}.",
            roots::subject(root),
            places::at(root.location.as_ref())
        )
    });
    plain(diagnosis, message)
        .detail(format!("At the last look, {}.", standstill.places))
        .details(innermost)
        .details(unfinished)
        .remedy(remedy)
        .evidence("groups", Vec::from_iter(groups))
}
