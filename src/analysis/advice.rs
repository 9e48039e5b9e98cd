//! Why a call blocks, and what cures that. It follows the evidence about the call, not its name alone.

use super::lines::cures;
use super::rules::full_queue;
use crate::abi::{Call, Role};
use crate::evidence::{CallSpan, HostMemory};
use crate::report::model::Cause;

pub struct Reason {
    pub cause: Cause,
    pub why: &'static str,
    pub cure: &'static str,
}

pub fn reason(call: &CallSpan, launches_block: bool) -> Reason {
    let (cause, why, cure) = match call.call.role() {
        Role::Wait => (
            Cause::LibraryWait,
            "The line does not ask for a synchronize, but the library makes one.",
            cures::GENERAL,
        ),
        Role::Free if call.call != Call::MemFreeAsync => (
            Cause::Free,
            "A free waits for all work in the context, and stalls other threads' launches meanwhile.",
            "Defer the free, reuse the memory, or use cuMemFreeAsync. If a finalizer made the call, keep the garbage collector off while the kernel runs.",
        ),
        Role::Unmap => (
            Cause::Unmap,
            "Giving memory back can wait for work that is queued.",
            "Keep the memory until the streams are idle.",
        ),
        Role::Allocate | Role::Map => (
            Cause::Allocation,
            "It was probably slow by itself: mapping or pinning much memory takes time.",
            "Allocate once, ahead of time, and reuse the memory.",
        ),
        Role::Load | Role::Resolve | Role::Unload => (
            Cause::Module,
            "Loading or unloading code can wait for all work in the context, and PTX must be compiled first.",
            "Load every module during start-up, and ship code that is compiled for this GPU.",
        ),
        Role::Launch if launches_block => (
            Cause::LaunchBlocking,
            "With CUDA_LAUNCH_BLOCKING set, every launch waits for its kernel.",
            "Unset CUDA_LAUNCH_BLOCKING.",
        ),
        Role::Launch if call.is_first_launch => (
            Cause::Launch,
            "It is this kernel's first launch. That loads the kernel, which waits for all work in the context.",
            "Launch each kernel once during start-up, or set CUDA_MODULE_LOADING=EAGER.",
        ),
        Role::Copy => (
            Cause::SynchronousCopy,
            "A synchronous copy waits for the default stream, and so for every blocking stream.",
            match call.host_memory {
                Some(HostMemory::Pageable) => {
                    "Use the asynchronous call, with pinned memory, on a non-blocking stream."
                }
                _ => "Use the asynchronous call, on a non-blocking stream.",
            },
        ),
        Role::CopyAsync if call.host_memory == Some(HostMemory::Pageable) => (
            Cause::PageableCopy,
            "An asynchronous copy to or from pageable host memory waits for its stream.",
            "Pin the host memory, or read the result later.",
        ),
        _ if full_queue::may_be_full(call) => (
            Cause::QueueFull,
            "A stream takes about a thousand operations, and the next one waits for room.",
            "The host is only far ahead of the GPU. If this thread has other work to do, synchronize now and then.",
        ),
        Role::CreateStream => (
            Cause::StreamCreation,
            "Now and then the driver makes room for more streams, which waits for all work in the context.",
            "Create the streams during start-up, and reuse them.",
        ),
        Role::Configure => (
            Cause::ContextSetting,
            "Changing a context's settings can wait for all work in it.",
            "Make the change during start-up.",
        ),
        Role::EndContext => (
            Cause::Teardown,
            "Ending a context waits for all work in it.",
            "Keep one context for the life of the process.",
        ),
        _ => (
            Cause::Unknown,
            "Nothing that was recorded explains it, and no other thread's call accounts for it.",
            "Look for a process that is short of processor time or memory, and run `gpu-streamdiag check` on this GPU.",
        ),
    };
    Reason { cause, why, cure }
}
