//! Synchronizes and queries: what each waits for, and what its success shows to have finished.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::record::{Flags, OpRef, Streams};
use crate::abi::{Call, Role};
use crate::call::Passage;
use crate::sites::Depth;

/// Where a thread's id lies in [`crate::abi::record::Stream::synchronizing`], above a position.
const THREAD_SHIFT: u32 = 42;

/// Makes the call.
#[inline(always)]
pub fn run(passage: &mut Passage) {
    let all = &passage.slots.process.streams;
    if passage.call.role() == Role::Wait {
        passage.event.flags.set(Flags::SYNCHRONIZES);
        passage.note_site(Depth::Whole);
    }
    // Success shows nothing about an operation that another thread is still queueing.
    let mut is_settled = true;
    match passage.call {
        Call::CtxSynchronize => return synchronize_context(passage, all),
        Call::EventSynchronize | Call::EventQuery => {
            passage.event.op = OpRef(all.events.get(passage.arguments[0]).unwrap_or(0));
        }
        _ => {
            if let Some(slot) = passage.stream_handle().and_then(|handle| passage.slot(handle)) {
                let last;
                (last, is_settled) = all.slots[slot].queued();
                passage.event.op = OpRef::new(slot, last);
            }
        }
    }
    passage.invoke();
    let op = passage.event.op;
    if let Some(slot) = op.slot().filter(|_| passage.succeeded() && is_settled)
        && !all.slots[slot].is_complete_to(op.position())
        && all.read(slot, op.position()).is_none_or(|op| !op.flags.has(Flags::OVERLAPPED))
    {
        all.slots[slot].complete(op.position());
    }
}

fn synchronize_context(passage: &mut Passage, all: &Streams) {
    if passage.binding.version() > 1 && passage.arguments[0] != 0 {
        passage.event.context = passage.arguments[0];
    }
    let (context, tag) = (passage.event.context, u64::from(passage.event.tid) << THREAD_SHIFT);
    let streams = || {
        all.active().map(|slot| &all.slots[slot]).filter(|it| it.context.load(Relaxed) == context)
    };
    for stream in streams() {
        let (last, is_settled) = stream.queued();
        stream.synchronizing.store(if is_settled { tag | last } else { 0 }, Relaxed);
    }
    passage.invoke();
    for stream in streams().filter(|_| passage.succeeded()) {
        // A thread that began later has put its own id there, and will see to the stream.
        let last = stream.synchronizing.load(Relaxed) ^ tag;
        if last >> THREAD_SHIFT == 0 {
            stream.complete(last);
        }
    }
}

/// Adds a call that could wait for the GPU to the account of its site.
#[inline]
pub fn count(passage: &Passage) {
    let event = &passage.event;
    if let Some(site) = passage.slots.process.sites.get(event.site) {
        let time_ns = event.ended_ns - event.began_ns;
        site.waits.count.fetch_add(1, Relaxed);
        site.waits.total_ns.fetch_add(time_ns, Relaxed);
        site.waits.max_ns.fetch_max(time_ns, Relaxed);
    } else {
        passage.slots.process.sites.uncounted.fetch_add(1, Relaxed);
    }
    passage.local.last_wait.set((event.site, event.ended_ns));
}
