//! Failures that are worth a finding.
//!
//! A program may abort as soon as such a call returns. So the first time that a place fails, its
//! thread pauses while the supervisor reads the threads' names and opens the program's files.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::abi::record::{CallEvent, EventKind, Priority};
use crate::abi::{Call, Code, Role, clock};
use crate::calls::intercepted::InterceptedCall;
use crate::hooks::getter;
use crate::process::attach::Slots;
use crate::process::sys;
use crate::stacks::native;
use crate::stacks::sites::Depth;

const LONGEST_PAUSE_NS: u64 = 250_000_000;
/// All the pauses of a process come to no more than this.
const ALL_PAUSES_NS: u64 = 2_000_000_000;
const LOOK_EVERY_US: u32 = 200;
/// A supervisor that has not looked for this long is gone, or stopped.
const SUPERVISOR_GONE_NS: u64 = 1_000_000_000;

static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FORKED_AFTER_INIT: AtomicBool = AtomicBool::new(false);
static FAULTED: AtomicBool = AtomicBool::new(false);
static PAUSED_NS: AtomicU64 = AtomicU64::new(0);

pub fn on_init() {
    INITIALIZED.store(true, Relaxed);
}

pub fn on_fork() {
    if INITIALIZED.load(Relaxed) && !FORKED_AFTER_INIT.swap(true, Relaxed) {
        getter::start_noting();
    }
}

/// A runtime that is called after the driver's teardown gets no further than its getter.
pub fn on_exit() {
    if !FORKED_AFTER_INIT.load(Relaxed) {
        getter::start_noting();
    }
}

pub fn is_noteworthy(call: Call, code: Code) -> bool {
    match code {
        // Every later call fails in the same way.
        _ if code.is_sticky() => !FAULTED.swap(true, Relaxed),
        Code::NOT_INITIALIZED => FORKED_AFTER_INIT.load(Relaxed),
        Code::OUT_OF_MEMORY if call.role() == Role::Allocate || call == Call::MemCreate => true,
        Code::DEINITIALIZED => true,
        // This only says that the capture was broken before, which its end will say again.
        Code::STREAM_CAPTURE_INVALIDATED => call.role() == Role::EndCapture,
        _ => code.is_capture_error() || call.role() == Role::Free,
    }
}

pub fn report(intercepted: &mut InterceptedCall) {
    let (code, arguments) = (Code(intercepted.event.code), intercepted.arguments);
    // Programs carry on after these, and may meet them often.
    let is_routine = intercepted.call.role() != Role::Free
        && matches!(code, Code::OUT_OF_MEMORY | Code::DEINITIALIZED);
    if is_routine && code == Code::DEINITIALIZED {
        let stack = native::Walk::from(arguments.caller, intercepted.local.stack.get(), true);
        if !stack.has_own_code() {
            return;
        }
    } else if is_routine {
        intercepted.event.extra = match intercepted.call {
            Call::MemAllocPitch => arguments[2].saturating_mul(arguments[3]),
            _ => arguments[1],
        };
    }
    intercepted.note_site(Depth::Failure);
    let (Slots { header, process, thread }, event) = (intercepted.slots, &intercepted.event);
    let bit = 1 << (event.code % 64);
    let site = process.sites.get(event.site);
    let is_first = site.is_none_or(|site| site.failures.fetch_or(bit, Relaxed) & bit == 0);
    let is_attended = event.ended_ns < header.heartbeat_ns.load(Relaxed) + SUPERVISOR_GONE_NS;
    let pauses = is_first && !is_routine && is_attended && PAUSED_NS.load(Relaxed) < ALL_PAUSES_NS;

    thread.paused.store(if pauses { event.began_ns } else { 0 }, Release);
    thread.call.leave();
    let priority = match (is_first, is_routine) {
        (true, _) => Priority::Failure,
        (false, true) => Priority::Detail,
        (false, false) => Priority::Context,
    };
    if process.queue.push(&CallEvent { kind: EventKind::FAILURE, ..*event }, priority) && pauses {
        let deadline_ns = event.ended_ns + LONGEST_PAUSE_NS;
        while thread.paused.load(Acquire) != 0 && clock::now_ns() < deadline_ns {
            sys::keeping_errno(|| sys::usleep(LOOK_EVERY_US));
        }
        PAUSED_NS.fetch_add(clock::now_ns().saturating_sub(event.ended_ns), Relaxed);
    }
    thread.paused.store(0, Release);
}
