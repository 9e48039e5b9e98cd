//! Start-up, the life of contexts, and which one is current on each thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::record::Thread;
use crate::abi::{Call, Code, Role};
use crate::call::Passage;
use crate::{driver, failure, kernels, marks, querier, streams, sys};

const DEFAULT_CONNECTIONS: u32 = 8;
const MOST_CONNECTIONS: u32 = 32;

/// The primary context of each device.
static PRIMARIES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

pub fn run(passage: &mut Passage) {
    let _exclusion = (passage.call.role() == Role::EndContext).then(|| querier::exclude(None));
    if passage.call == Call::Init {
        read_environment(passage);
    }
    passage.invoke();
    if passage.succeeded() {
        follow(passage);
        passage.local.context.set(current(passage.slots.thread).load(Relaxed));
    }
}

/// The driver reads these at the first `cuInit`, and a program may have set them itself.
fn read_environment(passage: &Passage) {
    let process = passage.slots.process;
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

fn follow(passage: &mut Passage) {
    let (thread, arguments) = (passage.slots.thread, passage.arguments);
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

    match passage.call {
        Call::Init => failure::on_init(),
        Call::CtxSetCurrent if arguments[0] != 0 => current(thread).store(arguments[0], Relaxed),
        Call::CtxSetCurrent | Call::CtxPopCurrent => pop(),
        Call::CtxPushCurrent => push(arguments[0]),
        Call::CtxCreate => {
            // The device is the last argument of every version.
            let device = arguments
                .int(usize::from(passage.binding.signature(Call::CtxCreate).arguments) - 1);
            (passage.event.object, passage.event.extra) = (passage.result(), device.into());
            push(passage.event.object);
        }
        Call::CtxDestroy | Call::CtxDetach => {
            if arguments[0] == passage.event.context {
                pop();
            }
            ended(passage, arguments[0]);
        }
        Call::DevicePrimaryCtxRetain => {
            (passage.event.object, passage.event.extra) =
                (passage.result(), arguments.int(1).into());
            primary(arguments.int(1)).store(passage.event.object, Relaxed);
        }
        call => {
            let device = arguments.int(0);
            passage.event.extra = device.into();
            if call == Call::DevicePrimaryCtxReset || is_inactive(device) {
                ended(passage, primary(device).load(Relaxed));
            }
        }
    }
}

fn is_inactive(device: u32) -> bool {
    let mut active = 1;
    // SAFETY: the call takes no handle.
    unsafe { driver::primary_state(device, &mut 0, &mut active) == Code::SUCCESS && active == 0 }
}

fn ended(passage: &Passage, context: u64) {
    let all = &passage.slots.process.streams;
    streams::on_context_end(all, context);
    marks::on_context_end(all, context);
    kernels::on_unload();
}
