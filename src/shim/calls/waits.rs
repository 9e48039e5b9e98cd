//! Synchronizes and queries: what each waits for, and what its success shows to have finished.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::record::{Flags, OpRef, Stream, Streams};
use crate::abi::{Call, Role};
use crate::calls::intercepted::InterceptedCall;
use crate::stacks::sites::Depth;

/// Where a thread's id lies in [`Stream::synchronizing`], above a position.
const THREAD_SHIFT: u32 = 42;

/// Makes the call.
#[inline(always)]
pub fn run(intercepted: &mut InterceptedCall) {
    let all = &intercepted.slots.process.streams;
    if intercepted.call.role() == Role::Wait {
        intercepted.event.flags.set(Flags::SYNCHRONIZES);
        intercepted.note_site(Depth::Whole);
    }
    // Success shows nothing about an operation that another thread is still queueing.
    let mut is_settled = true;
    match intercepted.call {
        Call::CtxSynchronize => return synchronize_context(intercepted, all),
        Call::EventSynchronize | Call::EventQuery => {
            intercepted.event.op = OpRef(all.events.get(intercepted.arguments[0]).unwrap_or(0));
        }
        _ => {
            if let Some(slot) =
                intercepted.stream_handle().and_then(|handle| intercepted.slot(handle))
            {
                let last;
                (last, is_settled) = all.slots[slot].queued();
                intercepted.event.op = OpRef::new(slot, last);
            }
        }
    }
    intercepted.invoke();
    let op = intercepted.event.op;
    if let Some(slot) = op.slot().filter(|_| intercepted.succeeded() && is_settled)
        && !all.slots[slot].is_complete_to(op.position())
        && all.read(slot, op.position()).is_none_or(|op| !op.flags.has(Flags::OVERLAPPED))
    {
        all.slots[slot].complete(op.position());
    }
}

fn synchronize_context(intercepted: &mut InterceptedCall, all: &Streams) {
    // A primary context's wait covers its green contexts, but not the other way round.
    intercepted.event.context = match intercepted.arguments[0] {
        named @ 1.. if intercepted.binding.version() > 1 => named,
        _ => intercepted.local.context.get().own_handle(),
    };
    let (context, tag) =
        (intercepted.event.context, u64::from(intercepted.event.tid) << THREAD_SHIFT);
    let is_covered = |stream: &&Stream| {
        stream.context.load(Relaxed) == context
            || (context != 0 && stream.green_context.load(Relaxed) == context)
    };
    let streams = || all.active().map(|slot| &all.slots[slot]).filter(is_covered);
    for stream in streams() {
        let (last, is_settled) = stream.queued();
        stream.synchronizing.store(if is_settled { tag | last } else { 0 }, Relaxed);
    }
    intercepted.invoke();
    for stream in streams().filter(|_| intercepted.succeeded()) {
        // A thread that began later has put its own id there, and will see to the stream.
        let last = stream.synchronizing.load(Relaxed) ^ tag;
        if last >> THREAD_SHIFT == 0 {
            stream.complete(last);
        }
    }
}

/// Adds a call that could wait for the GPU to the account of its site.
#[inline]
pub fn count(intercepted: &InterceptedCall) {
    let event = &intercepted.event;
    if let Some(site) = intercepted.slots.process.sites.get(event.site) {
        let time_ns = event.ended_ns - event.began_ns;
        site.waits.count.fetch_add(1, Relaxed);
        site.waits.total_ns.fetch_add(time_ns, Relaxed);
        site.waits.max_ns.fetch_max(time_ns, Relaxed);
    } else {
        intercepted.slots.process.sites.uncounted.fetch_add(1, Relaxed);
    }
    intercepted.local.last_wait.set((event.site, event.ended_ns));
}
