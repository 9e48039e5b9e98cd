//! Polling loops: one thread asks again and again about something that is not ready.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::abi::Call;
use crate::abi::record::wrapped::Role;
use crate::abi::record::{Note, StackCopy};
use crate::attach::Place;

const NOT_READY: u32 = 600;

/// Begins, continues or ends the thread's loop after a call.
#[inline]
pub fn follow(Place { header, process, thread }: Place, call: Call, note: &Note) {
    match call.role() {
        Role::Query => {}
        Role::SwitchContext => return,
        _ => return thread.polling.leave(),
    }
    let gap_ns = note.began_ns.saturating_sub(thread.last_poll_ns.load(Relaxed));
    let first = thread.polling.read().filter(|_| gap_ns < header.poll_gap_ns.load(Relaxed));
    // A loop may ask about other things in between.
    if first.is_some_and(|first| first.object != note.object) {
        return;
    }
    if note.code != NOT_READY {
        return thread.polling.leave();
    }
    thread.last_poll_ns.store(note.ended_ns, Relaxed);
    match first {
        Some(first) if first.caller == note.caller => {
            if process.stack_copy.wanted_at.load(Acquire) == note.caller.sp {
                copy_stack(&process.stack_copy, note.caller.sp);
            }
        }
        // The first query often stands before the loop, and the stack is wanted from within it.
        _ => {
            let began_ns = first.map_or(note.began_ns, |first| first.began_ns);
            thread.polling.enter(call, &Note { began_ns, ..*note });
        }
    }
}

#[cold]
fn copy_stack(copy: &StackCopy, sp: u64) {
    for (index, word) in copy.words.iter().take(copy.length.load(Relaxed) as usize).enumerate() {
        // SAFETY: the supervisor has seen that this much of the thread's own stack is mapped.
        // It is read word by word, since a sanitizer's `memcpy` would object.
        word.store(unsafe { (sp as *const u64).add(index).read_volatile() }, Relaxed);
    }
    copy.wanted_at.store(0, Release);
}
