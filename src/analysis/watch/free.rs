//! Frees that fail. The driver has one code for three causes, so the pointer's history decides.

use super::threads;
use crate::abi::Call;
use crate::abi::Code;
use crate::report::model::{Finding, Kind, Severity, ThreadRole};
use crate::watch::observed::{Act, Log, Pointer};

const FREE_SOONER: &str = "Free the memory before its context ends: destructors of static objects run too late. Or leave it, since the context's end frees it.";

pub fn finding(log: &Log, free: &Act, pointer: &Pointer) -> Finding {
    let earlier = match pointer {
        Pointer::ContextDestroyed(act) => Some(&**act),
        Pointer::Freed(act) => Some(&**act),
        _ => None,
    };
    let earlier = earlier.map(|act| (act.call, threads::of(log, act, ThreadRole::Predecessor)));
    let by = earlier
        .as_ref()
        .map(|(call, thread)| format!("{call} on {}", thread.label()))
        .unwrap_or_default();

    let (cause, what, detail, remedy) = match *pointer {
        _ if free.code() == Code::DEINITIALIZED => (
            "driver-shut-down",
            "came after the driver had shut down",
            "The process was exiting.".into(),
            FREE_SOONER,
        ),
        Pointer::ContextDestroyed(_) => (
            "context-destroyed",
            "was given memory of a destroyed context",
            format!("The context was destroyed by {by}."),
            FREE_SOONER,
        ),
        Pointer::Freed(_) => (
            "freed-already",
            "was given memory that was freed already",
            format!("It was freed by {by}."),
            "Give the memory one owner, and clear the pointer when it is freed.",
        ),
        Pointer::NeverAllocated => (
            "never-allocated",
            "was given a pointer that was never allocated",
            "No call in this process returned it.".into(),
            "Check that the pointer is initialized, and that it came from CUDA in this process.",
        ),
        Pointer::Inside { start } => (
            "never-allocated",
            "was given a pointer that was never allocated",
            format!("It points into the allocation that starts at {start:#x}."),
            "Free the pointer that the allocation returned.",
        ),
        Pointer::Live(allocator) if !frees(free.call, allocator) => (
            "wrong-function",
            "was given another kind of memory",
            format!("It came from {allocator}."),
            "Use the free that goes with the allocation.",
        ),
        Pointer::Live(allocator) => (
            "other",
            "failed on memory that is still allocated",
            format!("It came from {allocator}."),
            "Check that this thread has a current context, and that any stream is valid.",
        ),
        Pointer::Unknown => (
            "unknown",
            "failed",
            "The pointer's history was not kept, so the cause cannot be told.".into(),
            "Look for a second free, or one after the context's end.",
        ),
    };
    // Libraries do both of these as a matter of course, and ignore the result.
    let is_routine = cause == "driver-shut-down"
        || (cause == "never-allocated" && free.call == Call::MemHostUnregister);
    let mut finding = Finding::new(
        if is_routine { Severity::Warning } else { Severity::Error },
        Kind::InvalidFree,
        format!("{} {what}", free.call),
    )
    .detail(format!("It returned {} for {:#x}.", free.code(), free.note.object))
    .detail(detail)
    .remedy(remedy)
    .evidence("cause", cause)
    .evidence("code", free.note.code)
    .thread(threads::of(log, free, ThreadRole::Caller));
    finding.threads.extend(earlier.map(|(_, thread)| thread));
    finding
}

fn frees(free: Call, allocator: Call) -> bool {
    match allocator {
        Call::MemAllocHost | Call::MemHostAlloc => free == Call::MemFreeHost,
        Call::MemHostRegister => free == Call::MemHostUnregister,
        _ => matches!(free, Call::MemFree | Call::MemFreeAsync),
    }
}
