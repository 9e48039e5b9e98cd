//! Holding a stream with a latch kernel, and timing host calls meanwhile.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::abi::clock;
use crate::cuda::{Awaited, Slot};
use crate::cuda::{LatchCell, Mapped, Stream};
use crate::probe::worker::Rig;
use crate::probe::worker::protocol::Failure;

/// How long to spin on mapped memory before asking the driver and sleeping.
const SPIN: Duration = Duration::from_millis(1);
/// The longest hold that still ends before a latch expires under a display watchdog.
const LONGEST_SECOND_HOLD: Duration = Duration::from_millis(900);

/// When the latch lets go if a call blocks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Patience {
    /// The kernel lets go by itself after this long.
    pub timeout: Duration,
    /// The host releases it once a call has taken this long.
    pub release_after: Option<Duration>,
}

impl Patience {
    /// Releases after `hold`, well before the kernel would let go.
    pub fn of(hold: Duration) -> Self {
        Self { timeout: hold + Duration::from_secs(10), release_after: Some(hold) }
    }
}

/// How long a call took, and whether the latch let go meanwhile.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    pub duration: Duration,
    /// How far into the call the latch let go, if the call was still blocked then.
    pub let_go_after: Option<Duration>,
}

impl Timing {
    /// How long the call went on after the latch had let go.
    pub fn tail(&self) -> Duration {
        self.let_go_after.map_or(Duration::ZERO, |hold| self.duration - hold)
    }

    /// A hold that differs enough from this one to show whether the call follows the latch.
    pub fn second_hold(&self) -> Duration {
        match self.let_go_after {
            Some(hold) if hold > LONGEST_SECOND_HOLD / 2 => Duration::from_millis(100),
            _ => (self.duration * 2 + Duration::from_millis(15)).min(LONGEST_SECOND_HOLD),
        }
    }

    /// Whether the call's duration moved with the length of the hold, which a slow call's does not.
    pub fn follows_the_latch(&self, second: &Self) -> bool {
        let (Some(hold), Some(second_hold)) = (self.let_go_after, second.let_go_after) else {
            return false;
        };
        let gain = second.duration.as_secs_f64() - self.duration.as_secs_f64();
        gain / (second_hold.as_secs_f64() - hold.as_secs_f64()) >= 0.5
    }
}

/// A reusable latch, with the thread that releases it when a call blocks.
pub struct Latch {
    rig: &'static Rig,
    shared: &'static Shared,
    sentinel: Thread,
}

struct Shared {
    cell: Mapped<LatchCell>,
    /// When the call being timed began, or zero between calls.
    call_began_ns: AtomicU64,
    hold: Mutex<Hold>,
}

#[derive(Default)]
struct Hold {
    ticket: u64,
    release_after: Option<Duration>,
    released_ns: Option<u64>,
}

impl Shared {
    fn hold(&self) -> MutexGuard<'_, Hold> {
        self.hold.lock().expect("a panic ends the process")
    }

    fn release(&self, hold: &mut Hold) -> u64 {
        hold.release_after = None;
        let released_ns = *hold.released_ns.get_or_insert_with(clock::now_ns);
        self.cell.host.release.store(hold.ticket, SeqCst);
        released_ns
    }

    /// Never sleeps for longer than a call may take, so a call need not wake it.
    fn keep_watch(&self) {
        loop {
            let mut hold = self.hold();
            let taken = match self.call_began_ns.load(SeqCst) {
                0 => Duration::ZERO,
                began_ns => clock::between(began_ns, clock::now_ns()),
            };
            let left = hold.release_after.map(|limit| limit.saturating_sub(taken));
            if left == Some(Duration::ZERO) {
                self.release(&mut hold);
            }
            drop(hold);
            left.map_or_else(thread::park, thread::park_timeout);
        }
    }
}

impl Latch {
    /// Prepares a latch and runs it once, so that no first launch falls in a window.
    pub fn new(rig: &'static Rig, stream: Stream) -> Result<Self, Failure> {
        let cell = Mapped::new()?;
        rig.kernels.latch(stream, cell, 0, Duration::ZERO)?;
        stream.synchronize()?;
        let shared = Shared { cell, call_began_ns: AtomicU64::new(0), hold: Mutex::default() };
        let shared: &Shared = Box::leak(Box::new(shared));
        let sentinel =
            thread::Builder::new().name("sentinel".into()).spawn(|| shared.keep_watch())?;
        Ok(Self { rig, shared, sentinel: sentinel.thread().clone() })
    }

    /// Launches the latch on `stream`, and returns once the kernel has started.
    pub fn hold(&mut self, stream: Stream, patience: Patience) -> Result<Window<'_>, Failure> {
        let timeout = patience.timeout.min(self.rig.kernel_limit);
        let ticket = self.shared.hold().ticket + 1;
        *self.shared.hold() =
            Hold { ticket, release_after: patience.release_after, released_ns: None };
        self.sentinel.unpark();
        self.rig.record.header().allow(patience.release_after.unwrap_or(timeout));

        let (rig, cell, now_ns) = (self.rig, self.shared.cell, clock::now_ns());
        let launch = Timing::default();
        let mut window = Window {
            latch: self,
            stream,
            ticket,
            timeout,
            launch,
            opened_ns: now_ns,
            started_ns: now_ns,
        };
        let (launched, launch) = window.time(|| rig.kernels.latch(stream, cell, ticket, timeout));
        launched?;
        window.launch = launch;
        Slot::expect_kernel(&cell.host.ended, 2 * ticket);
        window.started_ns = await_word(Awaited::LatchStart, &cell.host.started, ticket, stream)?;
        Ok(window)
    }
}

/// A held stream. Dropping the window releases the latch.
pub struct Window<'a> {
    latch: &'a Latch,
    stream: Stream,
    ticket: u64,
    timeout: Duration,
    /// The timing of the latch's own launch.
    pub launch: Timing,
    pub opened_ns: u64,
    /// When the host saw the kernel running.
    pub started_ns: u64,
}

impl Window<'_> {
    /// If this is true, the kernel has been running ever since it started.
    pub fn is_held(&self) -> bool {
        self.released_ns().is_none() && self.ended() < 2 * self.ticket
    }

    pub fn has_expired(&self) -> bool {
        self.ended() == 2 * self.ticket + 1
    }

    pub fn released_ns(&self) -> Option<u64> {
        self.latch.shared.hold().released_ns
    }

    fn ended(&self) -> u64 {
        self.latch.shared.cell.host.ended.load(SeqCst)
    }

    /// Makes a call. If it outlasts the patience, another thread releases the latch.
    pub fn time<T>(&self, call: impl FnOnce() -> T) -> (T, Timing) {
        let (shared, was_held) = (self.latch.shared, self.is_held());
        let began_ns = clock::now_ns();
        shared.call_began_ns.store(began_ns, SeqCst);
        let result = call();
        let ended_ns = clock::now_ns();
        shared.call_began_ns.store(0, SeqCst);

        let expired_ns = (self.started_ns + clock::nanos(self.timeout)).min(ended_ns);
        let let_go_ns = if self.has_expired() { Some(expired_ns) } else { self.released_ns() };
        let let_go_ns = let_go_ns.filter(|&at| was_held && at <= ended_ns);
        let let_go_after = let_go_ns.map(|at| clock::between(began_ns, at));
        (result, Timing { duration: clock::between(began_ns, ended_ns), let_go_after })
    }

    /// Releases the latch, and returns how long the kernel took to let go from then.
    pub fn release(&self) -> Result<Duration, Failure> {
        let shared = self.latch.shared;
        let released_ns = shared.release(&mut shared.hold());
        let seen_ns =
            await_word(Awaited::Kernel, &shared.cell.host.ended, 2 * self.ticket, self.stream)?;
        Ok(clock::between(released_ns, seen_ns))
    }

    /// Whether a suspension has made this window's timings meaningless.
    pub fn was_suspended(&self) -> bool {
        self.latch.rig.heartbeat.suspended_since(self.opened_ns)
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        let Latch { rig, shared, .. } = self.latch;
        shared.release(&mut shared.hold());
        Slot::forget_kernel();
        rig.record.header().allow(Duration::ZERO);
    }
}

/// Waits for a kernel on `stream` to raise `word` to `goal`, and returns when it did.
fn await_word(
    awaited: Awaited,
    word: &AtomicU64,
    goal: u64,
    stream: Stream,
) -> Result<u64, Failure> {
    Slot::in_wait(awaited, || {
        let began_ns = clock::now_ns();
        while word.load(SeqCst) < goal {
            if clock::between(began_ns, clock::now_ns()) < SPIN {
                continue;
            }
            // The query also submits the launch where the driver batches them, as under WSL2.
            if stream.is_idle()?
                && let found = word.load(SeqCst)
                && found < goal
            {
                return Err(Failure::StaleResult { expected: goal, found });
            }
            thread::sleep(SPIN / 10);
        }
        Ok(clock::now_ns())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocked(hold_ms: u64, duration_ms: u64) -> Timing {
        let let_go_after = Some(Duration::from_millis(hold_ms));
        Timing { duration: Duration::from_millis(duration_ms), let_go_after }
    }

    #[test]
    fn a_call_that_tracks_the_hold_follows_the_latch() {
        assert!(blocked(100, 101).follows_the_latch(&blocked(333, 334)));
        assert!(blocked(2000, 2001).follows_the_latch(&blocked(100, 130)));
    }

    #[test]
    fn a_slow_call_does_not_even_when_it_ends_just_after_the_release() {
        let returned_early = Timing { duration: Duration::from_millis(102), let_go_after: None };
        assert!(!blocked(100, 101).follows_the_latch(&returned_early));
        assert!(!blocked(100, 1500).follows_the_latch(&blocked(900, 1510)));
        assert!(!blocked(2000, 2001).follows_the_latch(&blocked(100, 2003)));
    }
}
