//! Which driver call a thread is in, and since when.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::call::Call;

/// Written by its thread alone, and read from another process.
#[repr(C)]
pub struct InFlight {
    since_ns: AtomicU64,
    /// The call's number, or zero outside the driver.
    call: AtomicU32,
}

impl InFlight {
    #[inline]
    pub fn enter(&self, call: Call, now_ns: u64) {
        self.since_ns.store(now_ns, Relaxed);
        self.call.store(call.number(), Release);
    }

    #[inline]
    pub fn leave(&self) {
        self.call.store(0, Release);
    }

    /// A racing reader may see a later call's time, so a call never looks older than it is.
    pub fn read(&self) -> Option<(Call, u64)> {
        let call = Call::from_number(self.call.load(Acquire))?;
        Some((call, self.since_ns.load(Relaxed)))
    }
}
