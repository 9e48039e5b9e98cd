//! Keeps other threads from queueing work, freeing memory or ending a stream while one thread
//! observes a kernel.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::abi::clock;
use crate::process::sys;

/// The longest that an observation waits for anything.
pub const PATIENCE_NS: u64 = 1_000_000_000;
const LOOK_EVERY_US: u32 = 20;
/// Most waits are shorter than a sleep.
const SPIN_NS: u64 = 200_000;
const OPEN: u64 = 0;
/// Set in a ticket while its thread is in the program's own launch.
const LAUNCHING: u64 = 1;

/// `OPEN`, or the ticket of the thread that has closed the gate.
static STATE: AtomicU64 = AtomicU64::new(OPEN);
static TICKETS: AtomicU64 = AtomicU64::new(2);
static CALLS_INSIDE: AtomicU32 = AtomicU32::new(0);

/// Lasts as long as one of the program's calls.
pub struct Pass;

/// While it lasts, no other thread has a [`Pass`].
pub struct Closed(u64);

pub fn pass() -> Pass {
    loop {
        CALLS_INSIDE.fetch_add(1, SeqCst);
        let pass = Pass;
        if STATE.load(SeqCst) == OPEN {
            return pass;
        }
        drop(pass);
        await_open();
    }
}

/// None if another thread has stayed in a call for longer than `patience_ns`.
pub fn close(patience_ns: u64) -> Option<Closed> {
    let ticket = TICKETS.fetch_add(2, SeqCst);
    while STATE.compare_exchange(OPEN, ticket, SeqCst, SeqCst).is_err() {
        await_open();
    }
    let closed = Closed(ticket);
    poll(patience_ns, || CALLS_INSIDE.load(SeqCst) == 0).then_some(closed)
}

/// A launch that blocks may be waiting for this very thread, so in the end the gate is forced.
fn await_open() {
    let state = STATE.load(SeqCst);
    if state != OPEN && !poll(PATIENCE_NS, || STATE.load(SeqCst) != state) && state & LAUNCHING != 0
    {
        let _ = STATE.compare_exchange(state, OPEN, SeqCst, SeqCst);
    }
}

/// Says whether the condition came true in time.
pub fn poll(patience_ns: u64, mut condition: impl FnMut() -> bool) -> bool {
    let began_ns = clock::now_ns();
    while !condition() {
        match clock::now_ns() - began_ns {
            waited_ns if waited_ns >= patience_ns => return false,
            SPIN_NS.. => _ = sys::usleep(LOOK_EVERY_US),
            _ => std::hint::spin_loop(),
        }
    }
    true
}

impl Closed {
    /// Makes the program's launch. The gate is gone if another thread has forced it meanwhile.
    pub fn launch<T>(self, launch: impl FnOnce() -> T) -> (T, Option<Self>) {
        CALLS_INSIDE.fetch_add(1, SeqCst);
        let _pass = Pass;
        STATE.store(self.0 | LAUNCHING, SeqCst);
        let result = launch();
        let is_kept = STATE.compare_exchange(self.0 | LAUNCHING, self.0, SeqCst, SeqCst).is_ok();
        (result, is_kept.then_some(self))
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        let _ = STATE.compare_exchange(self.0, OPEN, SeqCst, SeqCst);
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        CALLS_INSIDE.fetch_sub(1, SeqCst);
    }
}

pub fn on_fork() {
    STATE.store(OPEN, SeqCst);
    CALLS_INSIDE.store(0, SeqCst);
}
