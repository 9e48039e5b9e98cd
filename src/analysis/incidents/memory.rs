//! Allocations that found no memory.

use crate::abi::Role;
use crate::analysis::diagnosis::Diagnosis;
use crate::analysis::problem::Problem;
use crate::evidence::{CallSpan, Facts, Incident, Process};
use crate::report::model::{Cause, Kind};

pub fn diagnose(call: &CallSpan, bytes: u64, was_retried: bool) -> Diagnosis {
    let problem = Problem::OutOfMemory { call: call.clone(), bytes, was_retried };
    Diagnosis::warning(Kind::OutOfMemory, problem).cause(if was_retried {
        Cause::Retried
    } else {
        Cause::Allocation
    })
}

/// Whether a slow call is an allocator's way of making room, which the retry's finding covers.
pub fn is_part_of_retry(process: &Process, call: &CallSpan) -> bool {
    let location = |call: &CallSpan| process.stacks.location(call.stack).map(|place| place.key());
    let is_retry_here = |incident: &Incident| {
        matches!(incident.facts, Facts::OutOfMemory { was_retried: true, .. })
            && location(&incident.call) == location(call)
    };
    matches!(call.call.role(), Role::Wait | Role::Free | Role::Allocate | Role::Map | Role::Unmap)
        && process.incidents.iter().any(is_retry_here)
}
