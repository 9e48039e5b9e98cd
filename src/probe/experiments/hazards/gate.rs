//! A host function that blocks, and gives up in time: the way out of a reproduced deadlock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use crate::abi::clock;
use crate::cuda::{self, Stream};
use crate::cuda::{Awaited, Slot};
use crate::probe::experiments::hold::Timing;

const PACE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Gate {
    entered: AtomicBool,
    /// Zero until the call to be timed begins.
    give_up_ns: AtomicU64,
    gave_up_ns: AtomicU64,
}

/// Hands a value to the driver's thread, which may use it at any later time.
pub fn share<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl Gate {
    /// Blocks until `may_pass`, or until it is time to give up.
    pub fn block_until(&self, may_pass: impl Fn() -> bool) {
        self.entered.store(true, SeqCst);
        while !may_pass() {
            let now_ns = clock::now_ns();
            if (1..now_ns).contains(&self.give_up_ns.load(SeqCst)) {
                return self.gave_up_ns.store(now_ns, SeqCst);
            }
            thread::sleep(PACE);
        }
    }

    /// Waits until the host function that was queued on `stream` has reached the gate.
    pub fn await_arrival(&self, stream: Stream) -> cuda::Result {
        Slot::in_wait(Awaited::HostFunction, || {
            while !self.entered.load(SeqCst) {
                stream.is_idle()?;
                thread::sleep(PACE);
            }
            Ok(())
        })
    }

    /// Times a call, during which whoever is at the gate gives up after `hold`.
    pub fn time(
        &self,
        hold: Duration,
        call: impl FnOnce() -> cuda::Result,
    ) -> cuda::Result<Timing> {
        let began_ns = clock::now_ns();
        self.give_up_ns.store(began_ns + clock::nanos(hold), SeqCst);
        call()?;
        let ended_ns = clock::now_ns();
        let gave_up_ns = Some(self.gave_up_ns.load(SeqCst)).filter(|at| (1..ended_ns).contains(at));
        Ok(Timing {
            duration: clock::between(began_ns, ended_ns),
            let_go_after: gave_up_ns.map(|at| clock::between(began_ns, at)),
        })
    }
}
