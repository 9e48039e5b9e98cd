//! Allocations and frees, and what lies at an address.

use super::{TracedCall, guards, order, order_everything};
use crate::abi::record::{TraceEntry, TraceKind};
use crate::abi::{Call, Code, Role};
use crate::process::sys;
use crate::progress::driver;

/// The memory type, whether it is managed, and the start and size of the allocation.
const ATTRIBUTES: [u32; 4] = [2, 8, 11, 12];
const HOST: u64 = 1;
const DEVICE: u64 = 2;
/// No allocation lies outside this range, which spares most integers a query.
const ADDRESSES: std::ops::Range<u64> = 1 << 20..1 << 48;
/// A reserved range may be mapped only in part, in pieces that are multiples of this.
const SMALLEST_MAPPING: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    /// Or no memory at all.
    Pageable,
    Pinned {
        start: u64,
    },
    /// With the number of bytes from the address on that are sure to be mapped.
    Device {
        room: u16,
    },
    Managed,
}

pub fn at(address: u64) -> Memory {
    let mut values = [0u64; ATTRIBUTES.len()];
    let places = values.each_mut().map(std::ptr::from_mut);
    // SAFETY: the query takes any address, and no value is longer than a word.
    let ask = || unsafe {
        driver::attributes(ATTRIBUTES.len() as u32, ATTRIBUTES.as_ptr(), places.as_ptr(), address)
    };
    if !ADDRESSES.contains(&address) || ask() != Code::SUCCESS {
        return Memory::Pageable;
    }
    match values {
        [_, is_managed, ..] if is_managed != 0 => Memory::Managed,
        [HOST, _, start, _] => Memory::Pinned { start },
        [DEVICE, _, start, size] if (start..start + size).contains(&address) => {
            let end = (start + size).min((address + 1).next_multiple_of(SMALLEST_MAPPING));
            Memory::Device { room: (end - address) as u16 }
        }
        _ => Memory::Pageable,
    }
}

pub fn room_at(address: u64) -> u16 {
    if let Memory::Device { room } = at(address) { room } else { 0 }
}

/// Makes a call that allocates, maps or frees.
pub fn run(traced: &TracedCall) -> u32 {
    let (call, arguments) = (traced.call, traced.arguments);
    if call.role() == Role::Free {
        return free(traced);
    }
    let is_pinned = matches!(call, Call::MemAllocHost | Call::MemHostAlloc);
    let event = match is_pinned {
        // Small allocations would share pages, and a shared page cannot be protected.
        true => {
            order::find_framework(traced);
            let padded = arguments[1].checked_next_multiple_of(sys::getpagesize() as u64);
            arguments.with_second(padded.unwrap_or(arguments[1]), |arguments| {
                TracedCall { arguments, ..*traced }.invoke()
            })
        }
        false => traced.invoke(),
    };
    let (address, bytes) = match call {
        _ if Code(event.code) != Code::SUCCESS => return event.code,
        Call::MemMap => (arguments[0], arguments[1]),
        _ if call.role() == Role::Allocate => (event.object, event.extra),
        _ => return event.code,
    };
    guards::on_allocation(address, if is_pinned { arguments[1] } else { 0 });
    let tracer = traced.tracer(event.site);
    tracer.push(TraceEntry { kind: TraceKind::ALLOCATE, object: address, bytes, ..tracer.entry });
    event.code
}

fn free(traced: &TracedCall) -> u32 {
    let address = traced.arguments[0];
    if address == 0 || traced.is_captured() {
        return traced.invoke().code;
    }
    // Once the call is made, another thread may be given the same address. So it is traced first.
    let mut intercepted = traced.intercepted();
    intercepted.note_site(crate::stacks::sites::Depth::Quick);
    let tracer = traced.tracer(intercepted.event.site);
    tracer.add(TraceKind::FREE, address);
    if traced.call == Call::MemFreeAsync {
        return traced.invoke().code;
    }
    guards::release_all(&tracer);
    guards::on_allocation(address, 0);
    let code = traced.invoke().code;
    order_everything(&tracer);
    code
}
