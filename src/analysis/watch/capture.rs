//! Stream captures that are broken, and by whom.

use super::threads;
use crate::abi::Call;
use crate::abi::Code;
use crate::report::model::{Finding, Kind, ThreadRole};
use crate::watch::captures::{GLOBAL, RELAXED};
use crate::watch::observed::{Act, Capture, Log};

const KEEP_OUT: &str = "Move the call out of the capture: allocate, synchronize and instantiate before it begins or after it ends.";

fn mode(capture: &Capture) -> &'static str {
    match capture.begin.note.extra {
        GLOBAL => "global",
        RELAXED => "relaxed",
        _ => "thread-local",
    }
}

pub fn refused(log: &Log, act: &Act, capture: Option<&Capture>) -> Finding {
    let caller = threads::of(log, act, ThreadRole::Caller);
    let survived = |capture: &&Capture| capture.end.get().is_some_and(|end| end.1 == Code::SUCCESS);
    let Some(capture) = capture.filter(|capture| !survived(capture)) else {
        return Finding::warning(
            Kind::CaptureConflict,
            format!("{} was refused because of a stream capture", act.call),
        )
        .detail(format!("It returned {}. No capture was seen to break.", act.code()))
        .remedy(KEEP_OUT)
        .evidence("cause", "refused")
        .thread(caller);
    };
    let (capturer, mode) = (threads::of(log, &capture.begin, ThreadRole::Capturer), mode(capture));
    let is_own = capturer.tid == caller.tid;
    let (cause, whose, remedy) = match act.call {
        _ if is_own => ("same-thread", "its own thread's", KEEP_OUT),
        Call::CtxSynchronize => (
            "other-thread",
            "another thread's",
            "Synchronizing a context breaks its captures in every mode. Synchronize a stream or an event instead.",
        ),
        _ if mode == "global" => (
            "other-thread",
            "another thread's",
            "Capture in thread-local mode, or keep the other threads out of the driver meanwhile.",
        ),
        _ => (
            "other-thread",
            "another thread's",
            "Keep other threads off the capturing stream, its events and the legacy stream.",
        ),
    };
    let mut finding =
        Finding::error(Kind::CaptureConflict, format!("{} broke {whose} stream capture", act.call))
            .detail(format!(
                "It returned {} on {}, while {} was capturing in {mode} mode.",
                act.code(),
                caller.label(),
                if is_own { "that thread".into() } else { capturer.label() }
            ))
            .remedy(remedy)
            .evidence("cause", cause)
            .evidence("mode", mode)
            .evidence("code", act.note.code)
            .thread(caller);
    finding.threads.extend((!is_own).then_some(capturer));
    finding
}

pub fn broken(log: &Log, end: &Act, capture: &Capture) -> Finding {
    Finding::error(Kind::CaptureConflict, "a stream capture turned out to be broken")
        .detail(format!("It was in {} mode, and its end returned {}.", mode(capture), end.code()))
        .detail("No call that watch wraps was refused because of it.")
        .remedy(
            "Check the result of every call in the capture: the first that fails has broken it.",
        )
        .evidence("cause", "unknown")
        .evidence("mode", mode(capture))
        .thread(threads::of(log, end, ThreadRole::Caller))
}
