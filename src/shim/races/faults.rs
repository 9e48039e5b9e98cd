//! The handler of SIGSEGV that catches the host's accesses to protected pinned memory.
//!
//! It handles no other fault. It puts the program's own action back and returns, so that the
//! instruction faults again, as if the shim had never been there.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::guards;
use super::tracer::Tracer;
use crate::abi::Call;
use crate::abi::record::{Registers, TraceEntry, TraceFlags, TraceKind};
use crate::process::local::Local;
use crate::process::sys;
use crate::stacks::python;
use crate::stacks::sites::{self, Depth};

const SIGSEGV: c_int = 11;
const SEGV_ACCERR: c_int = 2;
const SA_SIGINFO: c_int = 4;
const SA_ONSTACK: c_int = 0x0800_0000;
/// What it takes to note a new native stack.
const NEEDED_STACK: u64 = 24 << 10;

/// `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

/// The start of `siginfo_t`.
#[repr(C)]
struct Information {
    number_and_errno: [c_int; 2],
    /// It is positive for a fault, and not for a signal that was sent.
    code: c_int,
    address: u64,
}

struct Saved(UnsafeCell<Action>);

// SAFETY: it is used only under the lock of the guards.
unsafe impl Sync for Saved {}

const DEFAULT: Action = Action { handler: 0, mask: [0; 16], flags: 0, restorer: 0 };
static PROGRAMS_ACTION: Saved = Saved(UnsafeCell::new(DEFAULT));
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
static LAST_RELEASED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

unsafe extern "C" {
    fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
}

/// Says whether faults now come here. Call it under the lock of the guards.
///
/// A handler that the program has installed since is left in place: it may pass faults on to this
/// one, and the two would then pass them back and forth.
pub fn catch() -> bool {
    let (mut current, handler) = (DEFAULT, on_fault as *const () as usize);
    // SAFETY: the structures are valid, and the lock is held.
    unsafe {
        sigaction(SIGSEGV, std::ptr::null(), &mut current);
        if current.handler == handler || IS_INSTALLED.swap(true, SeqCst) {
            return current.handler == handler;
        }
        let own = Action { handler, flags: SA_SIGINFO | current.flags & SA_ONSTACK, ..DEFAULT };
        sigaction(SIGSEGV, &own, PROGRAMS_ACTION.0.get()) == 0
    }
}

extern "C" fn on_fault(_: c_int, information: &Information, context: *const u64) {
    sys::keeping_errno(|| {
        if information.code != SEGV_ACCERR || !is_from_guard(information.address, context) {
            guards::unprotect_all(|| {
                // SAFETY: the lock is held.
                unsafe { sigaction(SIGSEGV, PROGRAMS_ACTION.0.get(), std::ptr::null_mut()) };
                IS_INSTALLED.store(false, SeqCst);
            });
            if information.code <= 0 {
                raise(SIGSEGV);
            }
        }
    });
}

/// Several threads can fault on one guard, which only the first of them finds. So a fault is the
/// program's own only if it comes twice.
fn is_from_guard(address: u64, context: *const u64) -> bool {
    let released = guards::release_at(address);
    if let Some(pages) = &released {
        LAST_RELEASED[0].store(pages.start, SeqCst);
        LAST_RELEASED[1].store(pages.end, SeqCst);
    }
    let fault = (address, guards::time());
    if released.is_none() && Local::own().last_fault.replace(fault) == fault {
        return false;
    }
    let [start, end] = LAST_RELEASED.each_ref().map(|bound| bound.load(SeqCst));
    if released.is_some() || (start..end).contains(&address) {
        trace(address, context);
    }
    true
}

/// `context` is the kernel's `ucontext_t`.
fn trace(address: u64, context: *const u64) {
    let local = Local::own();
    let Some(slots) = local.slots() else { return };
    // SAFETY: each index below lies within the structure.
    let word = |index: usize| unsafe { *context.add(index) };
    let (pc, sp, fp, is_write) = if cfg!(target_arch = "x86_64") {
        (word(21), word(20), word(15), word(24) & 2 != 0)
    } else {
        // The syndrome is in the record that follows that of the floating-point registers.
        (word(55), word(54), word(52), word(125) & 1 << 6 != 0)
    };
    let alternate_stack = word(2)..word(2).saturating_add(word(4));
    let here = (&raw const pc) as u64;
    let is_cramped = alternate_stack.contains(&here) && here - alternate_stack.start < NEEDED_STACK;
    // A walk starts from a return address, which is past its instruction.
    let (call, registers) = (Call::MemHostGetDevicePointer, Registers { pc: pc + 1, sp, fp });
    let site = match is_cramped && python::Walk::here(0).is_none() {
        true => 0,
        false => sites::here(&slots.process.sites, local, call, registers, Depth::Quick),
    };
    let tracer = Tracer::new(slots, call, site, None);
    let flags = TraceFlags::NONE.with(TraceFlags::WRITE, is_write);
    tracer.push(TraceEntry {
        kind: TraceKind::HOST_ACCESS,
        flags,
        object: address,
        bytes: 1,
        ..tracer.entry
    });
}
