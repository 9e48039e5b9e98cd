//! Allocations that found no memory.

use crate::abi::Role;
use crate::analysis::threads;
use crate::evidence::{CallSpan, Facts, Incident, Process};
use crate::report::model::{Cause, Finding, Kind, ThreadRole};
use crate::units;

pub fn finding(process: &Process, call: &CallSpan, bytes: u64, was_retried: bool) -> Finding {
    let size = indicatif::BinaryBytes(bytes);
    let finding = if was_retried {
        let cost = units::duration(call.time);
        let message =
            format!("an allocator ran out of memory for {size}, and its retry took {cost}");
        Finding::warning(Kind::OutOfMemory, message)
            .detail(format!("{} failed, and then succeeded. To make room, a caching allocator waits for the GPU and frees its cache.", call.call))
            .remedy("Hold less memory, or keep the host from running far ahead: a block that another stream has used cannot be reused until that stream catches up. Against fragmentation in PyTorch, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.")
            .cause(Cause::Retried)
    } else {
        Finding::warning(Kind::OutOfMemory, format!("{} found no room for {size}", call.call))
            .detail(format!("It returned {}.", call.code))
            .remedy("Use a smaller batch, free what is no longer needed, and see with nvidia-smi whether another process holds memory.")
            .cause(Cause::Allocation)
    };
    finding.evidence("bytes", bytes).thread(threads::caller(process, call, ThreadRole::Caller))
}

/// Whether a slow call is an allocator's way of making room, which the retry's finding covers.
pub fn is_part_of_retry(process: &Process, call: &CallSpan) -> bool {
    let location = |call: &CallSpan| process.stacks.location(call.stack).map(|it| it.key());
    let is_retry_here = |it: &Incident| {
        matches!(it.facts, Facts::OutOfMemory { was_retried: true, .. })
            && location(&it.call) == location(call)
    };
    matches!(call.call.role(), Role::Wait | Role::Free | Role::Allocate | Role::Map | Role::Unmap)
        && process.incidents.iter().any(is_retry_here)
}
