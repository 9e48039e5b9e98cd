//! A queue of finished rounds from one measuring thread to the supervisor.
//!
//! The statistics are kept by the supervisor, so they cost the worker nothing
//! and are complete whenever it dies.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Over 50 ms of rounds at the rate of the fastest GPU.
const CAPACITY: usize = 8192;

/// One verified round. It is made of integers, so any bytes are a valid sample.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub round: u64,
    pub began_ns: u64,
    pub launch_ns: u64,
    /// With several streams, other rounds' calls lie between the launch and the wait.
    pub wait_ns: u64,
    pub ended_ns: u64,
    /// When the kernel began and ended, on the device's clock.
    pub gpu_began_ns: u64,
    pub gpu_ended_ns: u64,
    /// A time at which the kernel's result was not there yet, or zero if the host did not look.
    pub unseen_ns: u64,
    pub host: HostCounters,
    /// The position of the soak in the worker's job.
    pub step: u32,
    /// Non-zero if the process was suspended during the round, so its times mean nothing.
    pub suspended: u32,
}

/// What happened to the measuring thread in a round, and in the quick rounds just before it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct HostCounters {
    /// Non-zero if the counters were read, and tell how long the thread was kept off the CPU.
    pub known: u32,
    /// How long it could have run, and did not.
    pub off_cpu_us: u32,
    /// How long its cgroup was throttled.
    pub throttled_us: u32,
    pub preemptions: u32,
    pub major_faults: u32,
    pub minor_faults: u32,
}

impl Sample {
    /// How long the round blocked the host.
    #[inline]
    pub fn total_ns(&self) -> u64 {
        self.launch_ns.saturating_add(self.wait_ns)
    }
}

#[repr(C, align(128))]
struct Cursor(AtomicU64);

#[repr(C)]
pub struct Ring {
    written: Cursor,
    read: Cursor,
    samples: [UnsafeCell<Sample>; CAPACITY],
}

// SAFETY: the cursors give each sample to either the one writer or the one reader.
unsafe impl Sync for Ring {}

impl Ring {
    /// Adds a sample, unless the ring is full. One thread at a time may push.
    #[inline]
    pub fn push(&self, sample: &Sample) -> bool {
        let staged = self.stage(sample);
        if staged {
            self.written.0.store(self.written.0.load(Relaxed) + 1, Release);
        }
        staged
    }

    /// Writes a sample to the next place without adding it, unless the ring is full.
    ///
    /// Done while there is time to spare, it takes the cache misses out of the next push.
    #[inline]
    pub fn stage(&self, sample: &Sample) -> bool {
        let written = self.written.0.load(Relaxed);
        let has_room = written - self.read.0.load(Acquire) < CAPACITY as u64;
        if has_room {
            // SAFETY: the reader has finished with this place, and will not return until told.
            unsafe { self.samples[written as usize % CAPACITY].get().write_volatile(*sample) };
        }
        has_room
    }

    /// Takes every sample pushed so far. One thread at a time may drain.
    pub fn drain(&self, mut take: impl FnMut(&Sample)) {
        let (read, written) = (self.read.0.load(Relaxed), self.written.0.load(Acquire));
        // The bound holds even if a crashing driver has scribbled on the cursor.
        for position in (read..written).take(CAPACITY) {
            // SAFETY: the writer has finished with this place, and will not return until told.
            take(&unsafe { self.samples[position as usize % CAPACITY].get().read() });
        }
        self.read.0.store(written, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::record::Record;

    #[test]
    fn a_full_ring_refuses_and_loses_nothing() {
        let (writer, file) = Record::create(1).unwrap();
        let reader = Record::open(&file).unwrap();
        let (mut next, mut rounds) = (0, Vec::new());
        for _ in 0..3 {
            while writer.rings()[0].push(&Sample { round: next, ..Sample::default() }) {
                next += 1;
            }
            reader.rings()[0].drain(|sample| rounds.push(sample.round));
        }
        assert!(rounds.into_iter().eq(0..3 * CAPACITY as u64));
    }
}
