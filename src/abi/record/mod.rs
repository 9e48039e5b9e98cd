//! The record of a watched program: a header, then an area for each process that calls CUDA.
//!
//! The shim compiles this folder too, so it uses only what `core` has. All zeroes is a valid,
//! empty record, and a page that is never touched takes no memory.

#[macro_use]
pub mod wrapped;
mod note;
mod queue;
mod thread;

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub use note::{Note, Registers, What};
pub use queue::Queue;
pub use thread::Thread;

/// Holds a token, then the path of the record, whose name has the same token in it.
pub const RECORD_VARIABLE: &CStr = c"GPU_STREAMDIAG_RECORD";
pub const TOKEN_BYTES: usize = 16;

/// How many processes, and how many threads in each, can call CUDA at one time.
pub const PROCESSES: usize = 512;
pub const THREADS: usize = 512;
/// Set in an area's owner once the process is sure to use the area.
pub const READY: u32 = 1 << 31;
/// How the supervisor lets a parked thread go whose line it has read before. Otherwise it is zero.
pub const SEEN_BEFORE: u64 = 1;

/// A multiple of every page size.
const PAGE: usize = 1 << 16;
const _: () = assert!(size_of::<Header>() <= PAGE);

/// Where a process's area starts in the record.
pub const fn offset_of(area: usize) -> usize {
    PAGE + area * size_of::<Process>().next_multiple_of(PAGE)
}

#[repr(C)]
pub struct Header {
    /// The record's size, by which a shim from another build knows to keep out.
    pub size: AtomicU64,
    pub threshold_ns: AtomicU64,
    /// Queries that are further apart than this are no polling loop.
    pub poll_gap_ns: AtomicU64,
    /// The nanoseconds in 2^32 ticks of the processor's counter, or zero if it is not to be used.
    pub tick_scale: AtomicU64,
    /// When the supervisor last looked.
    pub heartbeat_ns: AtomicU64,
    /// Processes that found no free area.
    pub dropped_processes: AtomicU64,
    /// One bit for each result code that means a device fault.
    pub sticky_codes: [AtomicU64; 16],
    /// The id of the process that has each area, or zero.
    pub owners: [AtomicU32; PROCESSES],
}

#[repr(C)]
pub struct Process {
    /// The rank plus one, or zero for none.
    pub rank: AtomicU32,
    /// How many of `threads` have ever been taken.
    pub threads_used: AtomicU32,
    /// Non-zero once the process has begun to exit of its own accord.
    pub exiting: AtomicU32,
    /// When it first gave the GPU work, or zero.
    pub first_work_ns: AtomicU64,
    /// Calls on threads that found no slot, and callbacks that could not be wrapped.
    pub dropped_calls: AtomicU64,
    pub stack_copy: StackCopy,
    pub queue: Queue,
    pub threads: [Thread; THREADS],
}

impl Process {
    pub fn used_threads(&self) -> &[Thread] {
        &self.threads[..THREADS.min(self.threads_used.load(Relaxed) as usize)]
    }
}

/// A polling thread never stands still to be read, so it copies its own stack when asked.
#[repr(C)]
pub struct StackCopy {
    /// The stack pointer of the query that is to answer, which clears it.
    pub wanted_at: AtomicU64,
    /// How many words from there are mapped.
    pub length: AtomicU64,
    pub words: [AtomicU64; 1 << 14],
}
