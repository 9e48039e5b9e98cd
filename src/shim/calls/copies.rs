//! Transfers: their size, and whether their host memory is pageable, which decides whether they wait.

use crate::abi::record::{Flags, Op, UNKNOWN_SIZE};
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

pub fn describe(intercepted: &mut InterceptedCall, op: &mut Op, plan: &mut Plan) {
    use Call::*;
    let (arguments, bytes) = (intercepted.arguments, size(intercepted));
    (op.extra, plan.may_be_marked) = (bytes, true);
    // The pointers that may be to host memory.
    let (to, from) = match intercepted.call {
        MemcpyHtoD | MemcpyHtoDAsync => (None, Some(arguments[1])),
        MemcpyDtoH | MemcpyDtoHAsync | MemcpyAtoH | MemcpyAtoHAsync => (Some(arguments[0]), None),
        MemcpyHtoA | MemcpyHtoAAsync => (None, Some(arguments[2])),
        Memcpy | MemcpyAsync | MemcpyWithAttributesAsync => {
            (Some(arguments[0]), Some(arguments[1]))
        }
        Memcpy2D | Memcpy2DUnaligned | Memcpy2DAsync => {
            (side(arguments[0], 72), side(arguments[0], 16))
        }
        Memcpy3D | Memcpy3DAsync => (side(arguments[0], 120), side(arguments[0], 32)),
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
        // No queue builds up behind a call that waits.
        (plan.depth, plan.may_be_marked) = (Depth::Whole, false);
    }
}

/// How many bytes the call moves.
fn size(intercepted: &InterceptedCall) -> u64 {
    use Call::*;
    let arguments = intercepted.arguments;
    let product = |factors: &[u64]| {
        factors.iter().fold(1u64, |product, &factor| product.saturating_mul(factor))
    };
    // SAFETY: the first argument points to a structure with that many extents at that word.
    let extents = |word, count| unsafe {
        product(std::slice::from_raw_parts((arguments[0] as *const u64).add(word), count))
    };
    match intercepted.call {
        Memcpy
        | MemcpyAsync
        | MemcpyWithAttributesAsync
        | MemcpyHtoD
        | MemcpyHtoDAsync
        | MemcpyDtoH
        | MemcpyDtoHAsync
        | MemcpyDtoD
        | MemcpyDtoDAsync
        | MemsetD8
        | MemsetD8Async => arguments[2],
        MemcpyHtoA | MemcpyHtoAAsync | MemcpyAtoH | MemcpyAtoHAsync | MemcpyAtoD | MemcpyDtoA => {
            arguments[3]
        }
        MemcpyPeer | MemcpyPeerAsync | MemcpyAtoA => arguments[4],
        MemPrefetchAsync => arguments[1],
        MemsetD16 | MemsetD16Async => product(&[arguments[2], 2]),
        MemsetD32 | MemsetD32Async => product(&[arguments[2], 4]),
        // No row is wider than its pitch.
        MemsetD2D8 | MemsetD2D16 | MemsetD2D32 | MemsetD2D8Async | MemsetD2D16Async
        | MemsetD2D32Async => product(&[arguments[1], arguments[4]]),
        _ if arguments[0] == 0 => 0,
        Memcpy2D | Memcpy2DUnaligned | Memcpy2DAsync => extents(14, 2),
        Memcpy3D | Memcpy3DAsync | Memcpy3DPeer | Memcpy3DPeerAsync => extents(22, 3),
        _ => UNKNOWN_SIZE,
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
