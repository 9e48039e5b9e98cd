//! Copies: whether their host memory is pageable, which decides whether they wait.

use crate::abi::record::Flags;
use crate::abi::{Call, Code, Role};
use crate::calls::intercepted::InterceptedCall;
use crate::calls::work::Plan;
use crate::progress::driver;
use crate::stacks::sites::Depth;

const MEMORY_TYPE_ATTRIBUTE: u32 = 2;
/// The driver's memory types. It has none for pageable memory.
const PAGEABLE: u32 = 0;
const HOST: u32 = 1;
const UNIFIED: u32 = 4;
/// An asynchronous upload of up to this size is staged, and so does not wait.
const STAGING_BYTES: u64 = 1 << 20;

pub fn describe(intercepted: &mut InterceptedCall, plan: &mut Plan) {
    use Call::*;
    let arguments = intercepted.arguments;
    // The pointers that may be to host memory, and the size where it is an argument.
    let (to, from, bytes) = match intercepted.call {
        MemcpyHtoD | MemcpyHtoDAsync => (None, Some(arguments[1]), arguments[2]),
        MemcpyDtoH | MemcpyDtoHAsync => (Some(arguments[0]), None, arguments[2]),
        MemcpyHtoA | MemcpyHtoAAsync => (None, Some(arguments[2]), arguments[3]),
        MemcpyAtoH | MemcpyAtoHAsync => (Some(arguments[0]), None, arguments[3]),
        Memcpy | MemcpyAsync | MemcpyWithAttributesAsync => {
            (Some(arguments[0]), Some(arguments[1]), arguments[2])
        }
        Memcpy2D | Memcpy2DUnaligned | Memcpy2DAsync => {
            (side(arguments[0], 72), side(arguments[0], 16), u64::MAX)
        }
        Memcpy3D | Memcpy3DAsync => (side(arguments[0], 120), side(arguments[0], 32), u64::MAX),
        _ => return,
    };
    let [to, from] = [to, from].map(|pointer| pointer.and_then(memory_type));
    let flags = &mut intercepted.event.flags;
    let is_host = |kind: Option<u32>| matches!(kind, Some(PAGEABLE | HOST));
    let is_synchronous = intercepted.call.role() == Role::Copy;
    if to == Some(PAGEABLE) || from == Some(PAGEABLE) {
        flags.set(Flags::PAGEABLE);
    } else if is_host(to) || is_host(from) {
        flags.set(Flags::PINNED);
    }
    let is_download = is_host(to) && !is_host(from);
    plan.completes = is_download && (is_synchronous || to == Some(PAGEABLE));
    let waits = match is_synchronous {
        true => is_host(to) || is_host(from) || matches!(intercepted.call, MemcpyHtoD | MemcpyDtoH),
        false => to == Some(PAGEABLE) || (from == Some(PAGEABLE) && bytes > STAGING_BYTES),
    };
    if waits {
        flags.set(Flags::SYNCHRONIZES);
        plan.depth = Depth::Whole;
    }
}

/// One side of a `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D`: its memory type, a host and a device pointer.
fn side(parameters: u64, offset: u64) -> Option<u64> {
    let start = (parameters != 0).then_some((parameters + offset) as *const u64)?;
    // SAFETY: the call's first argument points to such a structure.
    unsafe {
        match *start as u32 {
            HOST => Some(*start.add(1)),
            UNIFIED => Some(*start.add(2)),
            _ => None,
        }
    }
}

fn memory_type(pointer: u64) -> Option<u32> {
    let mut kind = PAGEABLE;
    // SAFETY: this form of the query takes any pointer, and writes one `int`.
    let code =
        unsafe { driver::pointer_attributes(1, &MEMORY_TYPE_ATTRIBUTE, &(&raw mut kind), pointer) };
    (code == Code::SUCCESS).then_some(kind)
}
