//! The record: shared memory in which a worker says what each thread is doing.
//!
//! Writing it takes no lock, allocation or system call. It lives in a memfd, so
//! it stays readable after the worker's death and vanishes with its last holder.

mod ring;

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use crate::abi::clock;
use crate::cuda::Slot;
pub use ring::{HostCounters, Ring, Sample};

/// The most measuring threads that a worker may have.
pub const MAX_THREADS: usize = 64;
/// Each measuring thread may have a helper, and the worker has a few of its own.
const SLOTS: usize = 2 * MAX_THREADS + 8;

/// The fixed part of the record. All zeroes is a valid, empty header.
#[repr(C, align(128))]
pub struct Header {
    grace_ns: AtomicU64,
    now_ns: AtomicU64,
    cpu_ns: AtomicU64,
    suspended_ns: AtomicU64,
    pub slots: [Slot; SLOTS],
}

/// A reading of the worker's clocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Clocks {
    pub now_ns: u64,
    /// Processor time of all its threads.
    pub cpu_ns: u64,
    /// How long it has been suspended so far.
    pub suspended_ns: u64,
}

impl Header {
    /// Tells the supervisor to count the hang timeout only beyond `grace`.
    pub fn allow(&self, grace: Duration) {
        self.grace_ns.store(clock::nanos(grace), Relaxed);
    }

    pub fn grace(&self) -> Duration {
        Duration::from_nanos(self.grace_ns.load(Relaxed))
    }

    pub fn publish(&self, clocks: Clocks) {
        self.now_ns.store(clocks.now_ns, Relaxed);
        self.cpu_ns.store(clocks.cpu_ns, Relaxed);
        self.suspended_ns.store(clocks.suspended_ns, Relaxed);
    }

    pub fn clocks(&self) -> Clocks {
        Clocks {
            now_ns: self.now_ns.load(Relaxed),
            cpu_ns: self.cpu_ns.load(Relaxed),
            suspended_ns: self.suspended_ns.load(Relaxed),
        }
    }
}

/// A header, followed by one ring of samples for each measuring thread.
pub struct Record(MmapRaw);

impl Record {
    /// Makes an empty record, and the file through which a worker opens it.
    pub fn create(rings: usize) -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("gpu-streamdiag-record", MemfdFlags::CLOEXEC)?);
        file.set_len((size_of::<Header>() + rings * size_of::<Ring>()) as u64)?;
        Ok((Self::open(&file)?, file))
    }

    pub fn open(file: &File) -> io::Result<Self> {
        // Populated now, so that no page fault falls in a measurement.
        let map = MmapOptions::new().populate().map_raw(file)?;
        if map.len() < size_of::<Header>() {
            return Err(io::Error::other("the record is too short"));
        }
        Ok(Self(map))
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and long enough, and a header is made of atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub fn rings(&self) -> &[Ring] {
        let count = (self.0.len() - size_of::<Header>()) / size_of::<Ring>();
        // SAFETY: the rings lie within the mapping, share the header's alignment, and are
        // valid for any bytes.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().add(size_of::<Header>()).cast(), count)
        }
    }
}
