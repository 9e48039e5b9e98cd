//! Frees that fail. The driver has one code for three causes, so the pointer's history decides.

use crate::abi::Call;
use crate::abi::Code;
use crate::analysis::threads;
use crate::evidence::{CallSpan, Pointer, Process};
use crate::report::model::{Cause, Finding, Kind, Severity, ThreadRole};

const FREE_SOONER: &str = "Free the memory before its context ends: destructors of static objects run too late. Or leave it, since the context's end frees it.";

pub fn finding(process: &Process, free: &CallSpan, pointer: &Pointer) -> Finding {
    let earlier = match pointer {
        Pointer::ContextDestroyed(call) | Pointer::Freed(call) => Some(call),
        _ => None,
    };
    let earlier =
        earlier.map(|span| (span.call, threads::caller(process, span, ThreadRole::Predecessor)));
    let by = earlier
        .as_ref()
        .map(|(call, thread)| format!("{call} on {}", thread.label()))
        .unwrap_or_default();

    let (cause, what, detail, remedy) = match *pointer {
        _ if free.code == Code::DEINITIALIZED => (
            Cause::DriverShutDown,
            "came after the driver had shut down",
            "The process was exiting.".into(),
            FREE_SOONER,
        ),
        Pointer::ContextDestroyed(_) => (
            Cause::ContextDestroyed,
            "was given memory of a destroyed context",
            format!("The context was destroyed by {by}."),
            FREE_SOONER,
        ),
        Pointer::Freed(_) => (
            Cause::FreedAlready,
            "was given memory that was freed already",
            format!("It was freed by {by}."),
            "Give the memory one owner, and clear the pointer when it is freed.",
        ),
        Pointer::NeverAllocated => (
            Cause::NeverAllocated,
            "was given a pointer that was never allocated",
            "No call in this process returned it.".into(),
            "Check that the pointer is initialized, and that it came from CUDA in this process.",
        ),
        Pointer::Inside(start) => (
            Cause::NeverAllocated,
            "was given a pointer that was never allocated",
            format!("It points into the allocation that starts at {start:#x}."),
            "Free the pointer that the allocation returned.",
        ),
        Pointer::Live(allocator) if !frees(free.call, allocator) => (
            Cause::WrongFunction,
            "was given another kind of memory",
            format!("It came from {allocator}."),
            "Use the free that goes with the allocation.",
        ),
        Pointer::Live(allocator) => (
            Cause::Other,
            "failed on memory that is still allocated",
            format!("It came from {allocator}."),
            "Check that this thread has a current context, and that any stream is valid.",
        ),
        Pointer::Unknown => (
            Cause::Unknown,
            "failed",
            "The pointer's history was not kept, so the cause cannot be told.".into(),
            "Look for a second free, or one after the context's end.",
        ),
    };
    // Libraries do both of these as a matter of course, and ignore the result.
    let is_routine = cause == Cause::DriverShutDown
        || (cause == Cause::NeverAllocated && free.call == Call::MemHostUnregister);
    let mut finding = Finding::new(
        if is_routine { Severity::Warning } else { Severity::Error },
        Kind::InvalidFree,
        format!("{} {what}", free.call),
    )
    .detail(format!("It returned {} for {:#x}.", free.code, free.object))
    .detail(detail)
    .remedy(remedy)
    .cause(cause)
    .evidence("code", free.code.0)
    .thread(threads::caller(process, free, ThreadRole::Caller));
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
