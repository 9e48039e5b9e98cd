//! The wrapper that every stub leads to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::Call;
use crate::abi::record::wrapped::{Role, Stream};
use crate::abi::record::{Note, Thread};
use crate::arch::Frame;
use crate::attach::Place;
use crate::binding::Binding;
use crate::exports::Export;
use crate::local::Local;
use crate::{callback, failure, lookup, polling};

pub const SUCCESS: u32 = 0;
/// What the toolkit's own stand-in returns when there is no driver behind it.
const STUB_LIBRARY: u32 = 34;
const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;
/// The index of the word of a `CUlaunchConfig` that holds the stream.
const CONFIGURED_STREAM: usize = 4;

/// # Safety
/// Only a stub may call this, with its own binding.
#[inline(always)]
pub unsafe fn wrapper(bound: *const AtomicU64, frame: &Frame) -> u32 {
    // SAFETY: a binding is static.
    let (binding, local) = (Binding(unsafe { (*bound).load(Relaxed) }), Local::own());
    if binding.is_plain()
        && binding.address() != 0
        && let Some((place, call)) = local.place.get().zip(binding.call())
        && place.thread.call.since_ns().is_none()
    {
        // SAFETY: the arguments are those that the program meant for this very function.
        return unsafe { noted::<true>(local, place, binding, call, frame) };
    }
    // SAFETY: as the caller promises. It gets a copy, so that the frame can stay in registers.
    unsafe { any_call(bound, &{ *frame }) }
}

/// Kept apart, so that a launch runs through little code.
///
/// # Safety
/// As for [`wrapper`].
#[cold]
#[inline(never)]
unsafe fn any_call(bound: *const AtomicU64, frame: &Frame) -> u32 {
    // SAFETY: a binding is static, and only an export's can lack an address.
    let binding = unsafe {
        let binding = Some(Binding((*bound).load(Relaxed))).filter(|bound| bound.address() != 0);
        binding.or_else(|| (*bound.cast::<Export>()).resolve(frame.caller.pc as usize))
    };
    let Some((binding, call)) = binding.and_then(|binding| Some((binding, binding.call()?))) else {
        return STUB_LIBRARY;
    };
    let local = Local::own();
    // SAFETY: the arguments are those that the program meant for this very function.
    unsafe {
        if binding.is_callback() {
            return callback::run(binding, call, frame);
        }
        if call.role() == Role::Lookup {
            let code = frame.invoke(binding.address());
            if code == SUCCESS {
                lookup::after_get_proc_address(frame);
            }
            return code;
        }
        // A call within a call comes from the driver or from another tool, not from the program.
        match local.place().filter(|place| place.thread.call.since_ns().is_none()) {
            Some(place) => noted::<false>(local, place, binding, call, frame),
            None => frame.invoke(binding.address()),
        }
    }
}

/// # Safety
/// The arguments must suit the function.
#[inline(always)]
unsafe fn noted<const PLAIN: bool>(
    local: &Local,
    place: Place,
    binding: Binding,
    call: Call,
    arguments: &Frame,
) -> u32 {
    let Place { process, thread, .. } = place;
    let role = call.role();
    let mut note = Note { object: arguments[0], caller: arguments.caller, ..local.note(call) };
    let names_context = !PLAIN && call == Call::CtxSynchronize && binding.version() > 1;
    note.context =
        if names_context && arguments[0] != 0 { arguments[0] } else { local.context.get() };
    // SAFETY: as the caller promises.
    note.stream = unsafe { stream(binding, call, arguments, note.tid) };
    note.began_ns = local.now_ns();
    if !local.has_worked.get() && role.queues_work() {
        local.has_worked.set(true);
        let _ = process.first_work_ns.compare_exchange(0, note.began_ns, Relaxed, Relaxed);
    }
    let stub = (!PLAIN && role == Role::Callback)
        .then(|| callback::wrap(process, call, arguments, &mut note))
        .flatten();

    thread.call.enter(call, &note);
    // SAFETY: as the caller promises.
    note.code = unsafe { arguments.invoke_with(binding.address(), stub.unwrap_or(arguments[1])) };
    note.ended_ns = local.now_ns();

    let mut matters = note.ended_ns - note.began_ns >= local.threshold_ns.get();
    if !PLAIN && note.code == SUCCESS {
        // SAFETY: the call has succeeded with these arguments.
        matters |= unsafe { follow(thread, binding, call, arguments, &mut note) };
        local.context.set(current_context(thread).load(Relaxed));
    }
    matters |= !PLAIN && (stub.is_some() || role == Role::EndCapture) && note.code != SUCCESS;
    thread.finish(call.number() as usize, &note);
    if matters || note.code != SUCCESS || thread.polling.since_ns().is_some() {
        // A copy, so that the note can otherwise stay in registers.
        sequel(place, call, &{ note }, matters);
    }
    thread.call.leave();
    note.code
}

#[cold]
#[inline(never)]
fn sequel(place: Place, call: Call, note: &Note, matters: bool) {
    polling::follow(place, call, note);
    if note.code != SUCCESS && failure::is_noteworthy(place.header, call, note.code) {
        failure::report(place, note);
    } else if matters {
        place.process.queue.push(note);
    }
}

#[inline]
fn current_context(thread: &Thread) -> &AtomicU64 {
    &thread.contexts[thread.context_depth.load(Relaxed) as usize % thread.contexts.len()]
}

/// One number for each stream: zero is none, and each thread's default stream has its own.
///
/// # Safety
/// The arguments must suit the call.
#[inline(always)]
unsafe fn stream(binding: Binding, call: Call, arguments: &Frame, tid: u32) -> u64 {
    let handle = match call.stream() {
        Stream::At(index) => arguments[usize::from(index)],
        // SAFETY: the argument points to a launch configuration.
        Stream::Configured if arguments[0] != 0 => unsafe {
            *(arguments[0] as *const u64).add(CONFIGURED_STREAM)
        },
        Stream::Default => 0,
        _ => return 0,
    };
    match handle {
        0 if !binding.is_per_thread() => LEGACY_STREAM,
        0 | PER_THREAD_STREAM => u64::from(tid) << 8 | PER_THREAD_STREAM,
        _ => handle,
    }
}

/// Notes what a successful call did, and says whether the supervisor keeps track of that.
///
/// # Safety
/// The call must have succeeded with these arguments.
#[inline]
unsafe fn follow(
    thread: &Thread,
    binding: Binding,
    call: Call,
    arguments: &Frame,
    note: &mut Note,
) -> bool {
    // SAFETY: it is used for calls that have just written through their first argument.
    let result = || unsafe { (arguments[0] as *const u64).as_ref().copied().unwrap_or(0) };
    // The upper half of a register that holds an `int` is undefined.
    let int = |index: usize| u64::from(arguments[index] as u32);
    let depth = thread.context_depth.load(Relaxed);
    let push = |context| {
        thread.context_depth.store(depth.wrapping_add(1), Relaxed);
        current_context(thread).store(context, Relaxed);
    };
    let pop = || {
        current_context(thread).store(0, Relaxed);
        thread.context_depth.store(depth.saturating_sub(1), Relaxed);
    };

    match call {
        Call::Init => failure::on_init(),
        Call::CtxSetCurrent if arguments[0] != 0 => {
            current_context(thread).store(arguments[0], Relaxed);
        }
        Call::CtxSetCurrent | Call::CtxPopCurrent => pop(),
        Call::CtxPushCurrent => push(arguments[0]),
        Call::CtxCreate => {
            let device = match binding.version() {
                3 => 4,
                4 => 3,
                _ => 2,
            };
            (note.object, note.extra) = (result(), int(device));
            push(note.object);
        }
        Call::CtxDestroy if arguments[0] == note.context => pop(),
        Call::DevicePrimaryCtxRetain => (note.object, note.extra) = (result(), int(1)),
        Call::DevicePrimaryCtxRelease | Call::DevicePrimaryCtxReset => note.extra = int(0),
        Call::StreamBeginCapture => note.extra = int(1),
        Call::StreamBeginCaptureToGraph => note.extra = int(5),
        Call::MemHostRegister => note.extra = arguments[1],
        Call::MemAllocPitch => {
            (note.object, note.extra) = (result(), arguments[2].saturating_mul(arguments[3]));
        }
        _ if call.role() == Role::Allocate => (note.object, note.extra) = (result(), arguments[1]),
        _ => {}
    }
    use Role::*;
    matches!(
        call.role(),
        CreateContext | RetainContext | EndContext | Allocate | Free | BeginCapture | EndCapture
    )
}
