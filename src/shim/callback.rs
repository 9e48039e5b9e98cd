//! Host callbacks.
//!
//! Only the function is replaced, and its argument is left alone. So nothing is kept for each
//! callback, and one that is captured into a graph can run any number of times.

use std::sync::atomic::Ordering::Relaxed;

use crate::arch::{self, Arguments};
use crate::attach::Place;
use crate::binding::Binding;
use crate::record::watched::{Note, Process, What};
use crate::record::{Call, clock};

/// Puts a stub in place of the function that `call` is about to queue, and says whether it did.
pub fn wrap(process: &Process, call: Call, arguments: &mut Arguments, note: &mut Note) -> bool {
    (note.object, note.extra) = (arguments[1], arguments[2]);
    let Some(stub) = Binding::callback(call).stub_for(arguments[1] as usize) else {
        process.dropped_calls.fetch_add(u64::from(arguments[1] != 0), Relaxed);
        return false;
    };
    arguments[1] = stub as u64;
    process.queue.push(&Note { what: What::QUEUEING, ..*note });
    true
}

/// # Safety
/// The arguments must be those that the driver passed to the callback.
pub unsafe fn run(binding: Binding, call: Call, arguments: &Arguments) -> u32 {
    // SAFETY: as the caller promises. The result is that of a `void` function, and nobody reads it.
    let invoke = || unsafe { arch::invoke(binding.address(), arguments) };
    let Some(place @ Place { header, process, thread }) = Place::own() else { return invoke() };
    let mut note = Note {
        what: What::CALLBACK,
        object: binding.address() as u64,
        extra: arguments[if call == Call::StreamAddCallback { 2 } else { 0 }],
        began_ns: clock::now_ns(),
        ..place.note(call)
    };
    process.queue.push(&Note { what: What::CALLBACK_BEGAN, ..note });
    thread.callback.enter(call, &note);
    let result = invoke();
    note.ended_ns = clock::now_ns();
    thread.finish(0, &note);
    if note.ended_ns - note.began_ns >= header.threshold_ns.load(Relaxed) {
        process.queue.push(&note);
    }
    thread.callback.leave();
    result
}
