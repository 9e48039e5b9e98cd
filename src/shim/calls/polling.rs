//! Polling loops: one thread asks again and again about something that is not ready.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::record::CallEvent;
use crate::abi::{Code, Role};
use crate::calls::intercepted::InterceptedCall;
use crate::process::attach::Slots;
use crate::stacks::sites::Depth;

/// Most loops are short, so the site is noted only once in this long. The first query often stands
/// before the loop, and the line that is wanted is within it.
const NOTE_EVERY_NS: u64 = 1_000_000;

/// Begins, continues or ends the thread's loop after a call.
#[inline]
pub fn follow(intercepted: &mut InterceptedCall) {
    match intercepted.call.role() {
        Role::Query => on_answer(intercepted, Code(intercepted.event.code) == Code::NOT_READY),
        Role::SwitchContext => {}
        _ => intercepted.slots.thread.polling.leave(),
    }
}

/// Follows a question about the event's `object`. Its `op` and `extra` say which work that has.
#[inline]
pub fn on_answer(intercepted: &mut InterceptedCall, is_waiting: bool) {
    let (Slots { header, thread, .. }, event) = (intercepted.slots, intercepted.event);
    let gap_ns = event.began_ns.saturating_sub(thread.last_poll_ns.load(Relaxed));
    let first = thread.polling.read().filter(|_| gap_ns < header.poll_gap_ns.load(Relaxed));
    // A loop may ask about other things in between.
    if first.is_some_and(|first| first.object != event.object) {
        return;
    }
    if !is_waiting {
        return thread.polling.leave();
    }
    thread.last_poll_ns.store(event.ended_ns, Relaxed);
    let noted_ns = &intercepted.local.poll_noted_ns;
    // New work is a new wait.
    match first.filter(|first| (first.op, first.extra) == (event.op, event.extra)) {
        None => thread.polling.enter(intercepted.call, &CallEvent { ended_ns: 0, ..event }),
        Some(_) if event.ended_ns - noted_ns.get() < NOTE_EVERY_NS => return,
        Some(first) => {
            intercepted.note_site(Depth::Whole);
            thread
                .polling
                .enter(intercepted.call, &CallEvent { site: intercepted.event.site, ..first });
        }
    }
    noted_ns.set(event.ended_ns);
}
