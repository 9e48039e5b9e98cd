//! Host callbacks.
//!
//! Only the function is replaced, and its argument is left alone. So nothing is kept for each
//! callback, and one that is captured into a graph can run any number of times.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Call;
use crate::abi::record::{Note, Process, What};
use crate::arch::Frame;
use crate::attach::Place;
use crate::binding::Binding;
use crate::local::Local;

/// The stub to queue in place of the function that `call` was given.
pub fn wrap(process: &Process, call: Call, arguments: &Frame, note: &mut Note) -> Option<u64> {
    (note.object, note.extra) = (arguments[1], arguments[2]);
    let Some(stub) = Binding::callback(call).stub_for(arguments[1] as usize) else {
        process.dropped_calls.fetch_add(u64::from(arguments[1] != 0), Relaxed);
        return None;
    };
    process.queue.push(&Note { what: What::QUEUEING, ..*note });
    Some(stub as u64)
}

/// # Safety
/// The arguments must be those that the driver passed to the callback.
pub unsafe fn run(binding: Binding, call: Call, arguments: &Frame) -> u32 {
    // SAFETY: as the caller promises. The result is that of a `void` function, and nobody reads it.
    let invoke = || unsafe { arguments.invoke(binding.address()) };
    let local = Local::own();
    let Some(Place { process, thread, .. }) = local.place() else { return invoke() };
    let mut note = Note {
        what: What::CALLBACK,
        object: binding.address() as u64,
        extra: arguments[if call == Call::StreamAddCallback { 2 } else { 0 }],
        began_ns: local.now_ns(),
        ..local.note(call)
    };
    process.queue.push(&Note { what: What::CALLBACK_BEGAN, ..note });
    thread.callback.enter(call, &note);
    let result = invoke();
    note.ended_ns = local.now_ns();
    thread.finish(0, &note);
    if note.ended_ns - note.began_ns >= local.threshold_ns.get() {
        process.queue.push(&note);
    }
    thread.callback.leave();
    result
}
