//! Start-up, the life of contexts, and which one is current on each thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::record::Thread;
use crate::abi::{Call, Code, Role};
use crate::calls::intercepted::InterceptedCall;
use crate::calls::{failure, kernels, streams};
use crate::process::sys;
use crate::progress::{driver, marks, querier};

const DEFAULT_CONNECTIONS: u32 = 8;
const MOST_CONNECTIONS: u32 = 32;

/// The primary context of each device.
static PRIMARIES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

pub fn run(intercepted: &mut InterceptedCall) {
    let _exclusion = (intercepted.call.role() == Role::EndContext).then(|| querier::exclude(None));
    if intercepted.call == Call::Init {
        read_environment(intercepted);
    }
    intercepted.invoke();
    if intercepted.succeeded() {
        follow(intercepted);
        intercepted.local.context.set(current(intercepted.slots.thread).load(Relaxed));
    }
}

/// The driver reads these at the first `cuInit`, and a program may have set them itself.
fn read_environment(intercepted: &InterceptedCall) {
    let process = intercepted.slots.process;
    let number = |name| sys::number(sys::variable(name)?.to_bytes());
    let connections = number(c"CUDA_DEVICE_MAX_CONNECTIONS").unwrap_or(DEFAULT_CONNECTIONS);
    let connections = connections.clamp(1, MOST_CONNECTIONS);
    if process.connections.compare_exchange(0, connections, Relaxed, Relaxed).is_ok() {
        process.launches_block.store(number(c"CUDA_LAUNCH_BLOCKING").unwrap_or(0), Relaxed);
        marks::read_queue_size();
    }
}

fn current(thread: &Thread) -> &AtomicU64 {
    &thread.contexts[thread.context_depth.load(Relaxed) as usize % thread.contexts.len()]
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
    let primary = |device: u32| &PRIMARIES[device as usize % PRIMARIES.len()];

    match intercepted.call {
        Call::Init => failure::on_init(),
        Call::CtxSetCurrent if arguments[0] != 0 => current(thread).store(arguments[0], Relaxed),
        Call::CtxSetCurrent | Call::CtxPopCurrent => pop(),
        Call::CtxPushCurrent => push(arguments[0]),
        Call::CtxCreate => {
            // The device is the last argument of every version.
            let device = arguments
                .int(usize::from(intercepted.binding.signature(Call::CtxCreate).arguments) - 1);
            (intercepted.event.object, intercepted.event.extra) =
                (intercepted.result(), device.into());
            push(intercepted.event.object);
        }
        Call::CtxDestroy | Call::CtxDetach => {
            if arguments[0] == intercepted.event.context {
                pop();
            }
            ended(intercepted, arguments[0]);
        }
        Call::DevicePrimaryCtxRetain => {
            (intercepted.event.object, intercepted.event.extra) =
                (intercepted.result(), arguments.int(1).into());
            primary(arguments.int(1)).store(intercepted.event.object, Relaxed);
        }
        call => {
            let device = arguments.int(0);
            intercepted.event.extra = device.into();
            if call == Call::DevicePrimaryCtxReset || is_inactive(device) {
                ended(intercepted, primary(device).load(Relaxed));
            }
        }
    }
}

fn is_inactive(device: u32) -> bool {
    let mut active = 1;
    // SAFETY: the call takes no handle.
    unsafe { driver::primary_state(device, &mut 0, &mut active) == Code::SUCCESS && active == 0 }
}

fn ended(intercepted: &InterceptedCall, context: u64) {
    let all = &intercepted.slots.process.streams;
    streams::on_context_end(all, context);
    marks::on_context_end(all, context);
    kernels::on_unload();
}
