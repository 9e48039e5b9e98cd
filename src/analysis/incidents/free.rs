//! Frees that fail. The driver has one code for three causes, so the pointer's history decides.

use crate::abi::{Call, Code};
use crate::analysis::diagnosis::Diagnosis;
use crate::analysis::problem::Problem;
use crate::analysis::threads;
use crate::evidence::{CallSpan, Pointer, Process};
use crate::report::model::{Cause, Kind, Severity, ThreadRole};

pub fn diagnose(process: &Process, free: &CallSpan, pointer: &Pointer) -> Diagnosis {
    let cause = match *pointer {
        _ if free.code == Code::DEINITIALIZED => Cause::DriverShutDown,
        Pointer::ContextDestroyed(_) => Cause::ContextDestroyed,
        Pointer::Freed(_) => Cause::FreedAlready,
        Pointer::NeverAllocated | Pointer::Inside(_) => Cause::NeverAllocated,
        Pointer::Live(allocator) if !frees(free.call, allocator) => Cause::WrongFunction,
        Pointer::Live(_) => Cause::Other,
        Pointer::Unknown => Cause::Unknown,
    };
    // Libraries do both of these as a matter of course, and ignore the result.
    let is_routine = cause == Cause::DriverShutDown
        || (cause == Cause::NeverAllocated && free.call == Call::MemHostUnregister);
    let severity = if is_routine { Severity::Warning } else { Severity::Error };
    let problem = Problem::FailedFree { call: free.clone(), pointer: pointer.clone() };
    let diagnosis = Diagnosis::new(severity, Kind::InvalidFree, problem).cause(cause);
    match pointer {
        Pointer::ContextDestroyed(earlier) | Pointer::Freed(earlier) => {
            diagnosis.thread(threads::caller(process, earlier, ThreadRole::Predecessor))
        }
        _ => diagnosis,
    }
}

fn frees(free: Call, allocator: Call) -> bool {
    match allocator {
        Call::MemAllocHost | Call::MemHostAlloc => free == Call::MemFreeHost,
        Call::MemHostRegister => free == Call::MemHostUnregister,
        _ => matches!(free, Call::MemFree | Call::MemFreeAsync),
    }
}
