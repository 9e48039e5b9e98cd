//! Start-up, the life of contexts, and which one is current on each thread.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::intercepted::InterceptedCall;
use super::{failure, kernels, streams};
use crate::abi::record::{Stream, Thread};
use crate::abi::{Call, Code};
use crate::process::sys;
use crate::progress::{driver, owners, pages, querier, room};

const DEFAULT_CONNECTIONS: u32 = 8;

/// For each device, the holds on its primary context that were seen. There may be more.
static HOLDS: [AtomicI64; 256] = [const { AtomicI64::new(0) }; 256];

/// Makes a call that starts the driver, or that makes, ends or switches a context.
pub fn run(intercepted: &mut InterceptedCall) {
    let arguments = intercepted.arguments;
    intercepted.enter();
    match intercepted.call {
        Call::CtxDestroy | Call::CtxDetach => destroy(intercepted, arguments[0]),
        Call::GreenCtxDestroy => destroy_green(intercepted, arguments[0]),
        Call::DevicePrimaryCtxRelease => release(intercepted, arguments.int(0)),
        Call::DevicePrimaryCtxReset => end_primary(intercepted, arguments.int(0), true),
        Call::Init => {
            read_environment(intercepted);
            intercepted.invoke();
        }
        _ => intercepted.invoke(),
    }
    if intercepted.succeeded() {
        follow(intercepted);
        let context = current(intercepted.slots.thread).load(Relaxed);
        let known = intercepted.local.context.get();
        // Programs set the same primary context again and again, and its handle is never reused.
        if known.handle != context || known.green != 0 || !owners::is_device(known.owner) {
            intercepted.local.context.set(owners::find(context));
        }
    }
}

/// The driver reads these at the first `cuInit`, and a program may have set them itself.
fn read_environment(intercepted: &InterceptedCall) {
    let process = intercepted.slots.process;
    let number = |name| sys::number(sys::variable(name)?.to_bytes());
    let connections = number(c"CUDA_DEVICE_MAX_CONNECTIONS").unwrap_or(DEFAULT_CONNECTIONS);
    let connections = connections.clamp(1, room::MOST_CONNECTIONS);
    if process.connections.compare_exchange(0, connections, Relaxed, Relaxed).is_ok() {
        process.launches_block.store(number(c"CUDA_LAUNCH_BLOCKING").unwrap_or(0), Relaxed);
        room::read_queue_size();
    }
}

fn current(thread: &Thread) -> &AtomicU64 {
    &thread.contexts[thread.context_depth.load(Relaxed) as usize % thread.contexts.len()]
}

fn holds(device: u32) -> &'static AtomicI64 {
    &HOLDS[device as usize % HOLDS.len()]
}

fn follow(intercepted: &mut InterceptedCall) {
    let (thread, arguments) = (intercepted.slots.thread, intercepted.arguments);
    let depth = thread.context_depth.load(Relaxed);
    let push = |context| {
        thread.context_depth.store(depth.wrapping_add(1), Relaxed);
        current(thread).store(context, Relaxed);
    };
    let pop = || {
        current(thread).store(0, Relaxed);
        thread.context_depth.store(depth.saturating_sub(1), Relaxed);
    };
    match intercepted.call {
        Call::Init => failure::on_init(),
        Call::CtxSetCurrent if arguments[0] != 0 => current(thread).store(arguments[0], Relaxed),
        Call::CtxSetCurrent | Call::CtxPopCurrent => pop(),
        Call::CtxPushCurrent => push(arguments[0]),
        Call::CtxDestroy | Call::CtxDetach if arguments[0] == current(thread).load(Relaxed) => {
            pop()
        }
        Call::CtxCreate => {
            // The device is the last argument of every version.
            let count = intercepted.binding.signature(Call::CtxCreate).arguments;
            let (context, device) = (intercepted.result(), arguments.int(usize::from(count) - 1));
            (intercepted.event.object, intercepted.event.extra) = (context, device.into());
            owners::add(context, context, 0);
            push(context);
        }
        Call::GreenCtxCreate => {
            let (green, device, mut context) = (intercepted.result(), arguments.int(2), 0);
            holds(device).fetch_add(1, SeqCst);
            // SAFETY: the program has just made it, and has not been given it yet.
            unsafe { driver::green_context(&mut context, green) };
            owners::add(context, owners::of_device(device), green);
        }
        Call::DevicePrimaryCtxRetain => {
            let (context, device) = (intercepted.result(), arguments.int(1));
            (intercepted.event.object, intercepted.event.extra) = (context, device.into());
            holds(device).fetch_add(1, SeqCst);
            if owners::find(context).owner == 0 {
                owners::add(context, owners::of_device(device), 0);
            }
        }
        Call::DevicePrimaryCtxRelease | Call::DevicePrimaryCtxReset => {
            intercepted.event.extra = arguments.int(0).into();
        }
        _ => {}
    }
}

/// Another thread may be given the same handle before the call returns, so the context is
/// forgotten first.
fn destroy(intercepted: &mut InterceptedCall, context: u64) {
    let (all, known) = (&intercepted.slots.process.streams, owners::find(context));
    if owners::is_device(known.owner) {
        // The driver refuses to destroy a primary context, or else it ends one in this way.
        return end_primary(intercepted, owners::device_of(known.owner), false);
    }
    let is_own = |stream: &Stream| stream.context.load(Relaxed) == context;
    let nobody = {
        let _exclusion = querier::exclude(None);
        pages::give_back(all, context);
        owners::remove(context);
        streams::forget(all, is_own);
        pages::set_aside(all, context)
    };
    intercepted.invoke();
    pages::on_owner_end(all, nobody);
    streams::complete_forgotten(all, is_own);
    kernels::on_unload();
}

/// This does not wait for the context's work, which a later wait for the primary context covers.
fn destroy_green(intercepted: &mut InterceptedCall, green: u64) {
    let all = &intercepted.slots.process.streams;
    let Some((context, owner)) = owners::find_green(green) else { return intercepted.invoke() };
    {
        let _exclusion = querier::exclude(None);
        owners::remove(green);
        streams::detach(intercepted, context);
    }
    release(intercepted, owners::device_of(owner));
    // With no primary context in sight, no later wait would cover it.
    streams::complete_forgotten(all, |stream| stream.context.load(Relaxed) == context);
}

/// Gives up a hold on a primary context, which ends with its last.
fn release(intercepted: &mut InterceptedCall, device: u32) {
    let before = holds(device).fetch_update(SeqCst, SeqCst, |holds| Some((holds - 1).max(0)));
    end_primary(intercepted, device, !matches!(before, Ok(2..)));
}

/// Makes a call that may end a primary context. Only the driver knows for certain whether it has.
fn end_primary(intercepted: &mut InterceptedCall, device: u32, is_likely: bool) {
    let (all, owner) = (&intercepted.slots.process.streams, owners::of_device(device));
    let _exclusion = querier::exclude(None);
    let before = generation(device);
    if is_likely && before.is_some() {
        pages::give_back(all, owner);
    }
    intercepted.invoke();
    // Another thread may have started the context again by now.
    let is_reset = intercepted.call == Call::DevicePrimaryCtxReset;
    if intercepted.succeeded() && (is_reset || before.is_none() || generation(device) != before) {
        let primary = owners::main_context(owner);
        let is_own = |stream: &Stream| {
            stream.owner.load(Relaxed) == owner || Some(stream.context.load(Relaxed)) == primary
        };
        owners::on_primary_end(owner);
        streams::forget(all, is_own);
        streams::complete_forgotten(all, is_own);
        pages::on_owner_end(all, owner);
        kernels::on_unload();
    }
}

/// The driver's id of a primary context, which is new each time that it starts. None if it is down.
fn generation(device: u32) -> Option<u64> {
    let (mut is_active, mut id) = (1, 0);
    // SAFETY: the first call takes no handle, and that of a primary context is never freed.
    unsafe {
        if driver::primary_state(device, &mut 0, &mut is_active) == Code::SUCCESS && is_active == 0
        {
            return None;
        }
        if let Some(context) = owners::main_context(owners::of_device(device)) {
            driver::context_id(context, &mut id);
        }
    }
    Some(id)
}
