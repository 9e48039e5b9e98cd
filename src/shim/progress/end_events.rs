//! With `--marks all`, an event after each launch, which the querier can ask about.
//!
//! A launch that is followed by a wait for another stream gets no mark until that wait ends, and
//! its stream stays busy. Only an event can show that the launch itself has finished. Unlike a mark,
//! an event with no timing holds up no other stream.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::abi::Code;
use crate::abi::record::{END_EVENTS, MARKS_ALL, MarkPage, OpRef, Streams};
use crate::calls::intercepted::InterceptedCall;
use crate::progress::{driver, marks, room};

const DISABLE_TIMING: u32 = 2;
/// Stands in for the operation while an event is being recorded.
const TAKEN: u64 = 1;

static NEXT: AtomicUsize = AtomicUsize::new(0);
/// An event between two launches would keep them from overlapping.
static LAUNCHES_OVERLAP: AtomicBool = AtomicBool::new(false);

pub fn on_overlapping_launch() {
    LAUNCHES_OVERLAP.store(true, Relaxed);
}

/// Makes the events of the current context, with which they also end.
pub fn create(page: &MarkPage, context: u64) {
    page.events_context.store(context, Relaxed);
    for [handle, op] in &page.end_events {
        let mut event = 0;
        // SAFETY: the call takes only the reference.
        unsafe { driver::create_event(&mut event, DISABLE_TIMING) };
        op.store(0, Relaxed);
        handle.store(event, Relaxed);
    }
}

/// Call it after a launch that had a mark, which shows that its context is as it was.
#[inline(always)]
pub fn record(intercepted: &InterceptedCall, handle: u64, slot: usize) {
    let all = &intercepted.slots.process.streams;
    let is_wanted = intercepted.slots.header.marks.load(Relaxed) == MARKS_ALL
        && (all.created.load(Relaxed) > 0 || marks::has_neighbours(all))
        && room::has_room_for_events()
        && !LAUNCHES_OVERLAP.load(Relaxed);
    let Some(page) = is_wanted.then(|| page_of(all, slot)).flatten() else { return };
    let [event, op] = &page.end_events[NEXT.fetch_add(1, Relaxed) % END_EVENTS];
    let (event, old) = (event.load(Relaxed), op.load(Relaxed));
    let is_free = event != 0 && old != TAKEN && all.has_finished(OpRef(old));
    if is_free && op.compare_exchange(old, TAKEN, Acquire, Relaxed).is_ok() {
        // SAFETY: the program has just used the stream, and the event is of its context.
        let code = unsafe { driver::record_event(event, handle) };
        op.store(if code == Code::SUCCESS { intercepted.event.op.0 } else { 0 }, Release);
    }
}

/// The page whose events are of the stream's context.
fn page_of(all: &Streams, slot: usize) -> Option<&MarkPage> {
    let stream = &all.slots[slot];
    let page = all.pages.get((stream.mark_page.load(Relaxed) as usize).checked_sub(1)?)?;
    let is_own = page.is_ready.load(Acquire) != 0
        && page.events_context.load(Relaxed) == stream.context.load(Relaxed)
        && stream.green_context.load(Relaxed) == 0;
    is_own.then_some(page)
}

/// Asks whether the first unfinished launch of a stream has finished. Its context must be current.
pub fn ask(all: &Streams, slot: usize) {
    let launch = OpRef::new(slot, all.reached(slot));
    let mut events = page_of(all, slot).into_iter().flat_map(|page| &page.end_events);
    if let Some([event, _]) = events.find(|[_, op]| op.load(Acquire) == launch.0)
        // SAFETY: the event lasts as long as its context.
        && unsafe { driver::query_event(event.load(Relaxed)) } == Code::SUCCESS
    {
        all.slots[slot].complete(launch.position());
    }
}
