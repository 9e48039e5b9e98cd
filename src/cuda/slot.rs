//! One worker thread's place in the record.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::abi::{Call, InFlight, clock};

thread_local! {
    static OWN: Cell<Option<&'static Slot>> = const { Cell::new(None) };
}

/// What a thread waits for, over however many calls that takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    LatchStart = 1,
    Kernel = 2,
    HostFunction = 3,
}

#[repr(C, align(128))]
pub struct Slot {
    in_flight: InFlight,
    /// Grows with each wait, and with each call outside a wait. Polling is no progress.
    progress: AtomicU64,
    /// The mapped word in which the thread's kernel reports, in the worker's address space.
    word: AtomicPtr<AtomicU64>,
    /// The value that the word reaches once the kernel has finished.
    goal: AtomicU64,
    /// Twice the `progress` at which the word was last seen, plus 1 if it had reached the goal.
    seen: AtomicU64,
    awaited: AtomicU8,
    claimed: AtomicBool,
}

/// A slot as the supervisor reads it.
#[derive(Clone, Debug, Default)]
pub struct ThreadView {
    pub progress: u64,
    /// The call that the thread is in, and for how long.
    pub call: Option<(Call, Duration)>,
    pub awaited: Option<Awaited>,
    /// Whether the thread's last kernel has stored its result, where that is known.
    pub kernel_finished: Option<bool>,
}

impl ThreadView {
    pub fn is_busy(&self) -> bool {
        self.call.is_some() || self.awaited.is_some()
    }
}

/// The record's clock to within a few milliseconds, which is enough to tell a hang, and several
/// times cheaper to read.
#[inline]
fn coarse_now_ns() -> u64 {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Slot {
    /// Runs `body` with the calling thread's driver calls noted in one of `slots`.
    pub fn occupy<T>(slots: &'static [Slot], body: impl FnOnce() -> T) -> T {
        let slot = slots.iter().find(|slot| !slot.claimed.swap(true, Acquire));
        let slot = slot.expect("the record has a slot for every thread");
        OWN.set(Some(slot));
        let result = body();
        Self::forget_kernel();
        OWN.set(None);
        slot.claimed.store(false, Release);
        result
    }

    /// Notes that the calling thread is in `call` while `body` runs.
    #[inline]
    pub fn in_call<T>(call: Call, body: impl FnOnce() -> T) -> T {
        let Some(slot) = OWN.get() else { return body() };
        if slot.awaited.load(Relaxed) == 0 {
            slot.advance();
        }
        slot.in_flight.enter(call, coarse_now_ns());
        let result = body();
        slot.in_flight.leave();
        result
    }

    /// Notes that everything in `body` is a single wait.
    #[inline]
    pub fn in_wait<T>(awaited: Awaited, body: impl FnOnce() -> T) -> T {
        let Some(slot) = OWN.get() else { return body() };
        slot.advance();
        slot.awaited.store(awaited as u8, Relaxed);
        let result = body();
        slot.awaited.store(0, Relaxed);
        result
    }

    /// Notes that the calling thread's kernel has finished once `word` reaches `goal`.
    #[inline]
    pub fn expect_kernel(word: &'static AtomicU64, goal: u64) {
        if let Some(slot) = OWN.get() {
            slot.goal.store(goal, Relaxed);
            slot.word.store(std::ptr::from_ref(word).cast_mut(), Release);
        }
    }

    #[inline]
    pub fn forget_kernel() {
        if let Some(slot) = OWN.get() {
            slot.word.store(std::ptr::null_mut(), Relaxed);
        }
    }

    #[inline]
    fn advance(&self) {
        self.progress.store(self.progress.load(Relaxed) + 1, Release);
    }

    /// Copies the kernel's state into the slot, since the supervisor cannot see mapped memory.
    ///
    /// # Safety
    /// Only the process that occupies the slot may call this.
    pub unsafe fn mirror_kernel(&self) {
        let progress = self.progress.load(Acquire);
        // SAFETY: in this process the pointer is null or came from a `'static` reference.
        if let Some(word) = unsafe { self.word.load(Acquire).as_ref() } {
            let finished = word.load(Relaxed) >= self.goal.load(Relaxed);
            self.seen.store(2 * progress + u64::from(finished), Relaxed);
        }
    }

    pub fn view(&self) -> ThreadView {
        let progress = self.progress.load(Acquire);
        let (seen, awaited) = (self.seen.load(Relaxed), self.awaited.load(Relaxed));
        let age = |(call, since_ns)| (call, clock::between(since_ns, clock::now_ns()));
        ThreadView {
            progress,
            call: self.in_flight.read().map(age),
            awaited: [Awaited::LatchStart, Awaited::Kernel, Awaited::HostFunction]
                .into_iter()
                .find(|&a| a as u8 == awaited),
            kernel_finished: (seen / 2 == progress).then_some(seen % 2 == 1),
        }
    }
}
