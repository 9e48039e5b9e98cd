//! The state of a process's streams and events: what was queued, and how much of it has finished.
//!
//! A stream's operations have positions, counted from 1. The count goes on when a slot passes from
//! a destroyed stream to a new one, so a reference to an old operation always reads as finished.

use std::arch::asm;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::event::Shared;
use super::{Flags, Map, PAGE};

pub const STREAMS: usize = 1024;
pub const MARK_PAGES: usize = 64;
pub const END_EVENTS: usize = 1024;
/// How many of a stream's last operations are kept. It is twice what a launch queue takes.
pub const RING: u64 = 2048;
/// The size of a transfer whose arguments are not read.
pub const UNKNOWN_SIZE: u64 = u64::MAX;
const POSITION_BITS: u32 = 48;
const POSITION_MASK: u64 = (1 << POSITION_BITS) - 1;

/// A stream's slot and a position in it. Zero is none.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpRef(pub u64);

impl OpRef {
    #[inline]
    pub fn new(slot: usize, position: u64) -> Self {
        Self((slot as u64 + 1) << POSITION_BITS | position)
    }

    #[inline]
    pub fn slot(self) -> Option<usize> {
        ((self.0 >> POSITION_BITS) as usize).checked_sub(1).filter(|&slot| slot < STREAMS)
    }

    #[inline]
    pub fn position(self) -> u64 {
        self.0 & POSITION_MASK
    }
}

/// One operation on a stream.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Op {
    pub queued_ns: u64,
    /// The graph, event, address or host function concerned.
    pub object: u64,
    /// The [`OpRef`] that an event wait waits for, an awaited value, a callback's argument, the
    /// bytes of a transfer, the position of a launch's arguments plus one, or which launch of its
    /// graph this is.
    pub extra: u64,
    pub site: u32,
    pub tid: u32,
    /// The text of a kernel's name.
    pub name: u32,
    pub grid_x: u32,
    /// CUDA allows no more than 65,535 in any other dimension of a grid or a block.
    pub grid_yz: [u16; 2],
    pub block: [u16; 3],
    pub call: u16,
    pub flags: Flags,
}

#[repr(C, align(64))]
struct Entry {
    position: AtomicU64,
    op: Shared<Op>,
}

const _: () = assert!(size_of::<Entry>() == 64);

#[repr(C, align(128))]
pub struct Stream {
    /// What the shim finds it by. It is zero once the stream is destroyed.
    pub key: AtomicU64,
    /// The last position, and above it the number of threads that are queueing right now.
    counter: AtomicU64,
    /// Every operation up to this position is known to have finished.
    completed: AtomicU64,
    pub handle: AtomicU64,
    /// Its context. For a stream of a green context, this is the primary one where that is known.
    pub context: AtomicU64,
    /// Its green context, or zero.
    pub green_context: AtomicU64,
    /// What its life and its marks depend on. It is zero if the shim has not seen the stream and
    /// its context being made, and so cannot know when they end.
    pub owner: AtomicU64,
    /// The highest id of a call site that has queued work on it.
    pub newest_site: AtomicU32,
    /// The index of its owner's page of marks plus one, or zero if it has had no mark.
    pub mark_page: AtomicU32,
    /// Zero for a default stream. The others count from 1, in the order of their creation.
    pub number: AtomicU32,
    /// One of the constants below, or zero for a slot that was never used.
    pub kind: AtomicU32,
    /// The position of the last mark, and when the budget allows the next.
    pub last_mark: AtomicU64,
    pub next_mark_ns: AtomicU64,
    /// The last position at the time when the driver last said that the stream was busy.
    pub seen_busy: AtomicU64,
    /// The number of the last request that the driver answered, and below it a bit for "busy".
    pub answer: AtomicU64,
    /// The position of the last callback that began.
    pub last_callback: AtomicU64,
    /// A thread that synchronizes the context, and the last position when it began.
    pub synchronizing: AtomicU64,
    /// How many marks beyond the necessary ones it has had, and the positions of the last few.
    pub extra_mark_count: AtomicU64,
    pub extra_marks: [AtomicU64; 48],
}

impl Stream {
    pub const LEGACY: u32 = 1;
    pub const PER_THREAD: u32 = 2;
    pub const BLOCKING: u32 = 3;
    pub const NON_BLOCKING: u32 = 4;
    /// Stands for a green context that has been destroyed, since its handle may be used again.
    pub const DETACHED: u64 = 1;

    /// The last position, and whether every operation up to it has reached the driver.
    #[inline]
    pub fn queued(&self) -> (u64, bool) {
        let counter = self.counter.load(SeqCst);
        (counter & POSITION_MASK, counter <= POSITION_MASK)
    }

    /// Takes the next position, and says whether no other thread is queueing.
    #[inline]
    pub fn begin_queueing(&self) -> (u64, bool) {
        let counter = self.counter.fetch_add(1 << POSITION_BITS | 1, SeqCst);
        ((counter & POSITION_MASK) + 1, counter <= POSITION_MASK)
    }

    #[inline]
    pub fn end_queueing(&self) {
        self.counter.fetch_sub(1 << POSITION_BITS, Release);
    }

    /// Whether a wait or a callback has shown that much to have finished.
    #[inline]
    pub fn is_complete_to(&self, position: u64) -> bool {
        self.completed.load(Relaxed) >= position
    }

    #[inline]
    pub fn complete(&self, position: u64) {
        if !self.is_complete_to(position) {
            self.completed.fetch_max(position, Relaxed);
        }
    }
}

/// A page of marks. Its registration with the driver ends with its owner.
#[repr(C)]
pub struct MarkPage {
    /// Zero while the page is free.
    pub owner: AtomicU64,
    /// Whether it is registered, and may be written to.
    pub is_ready: AtomicU32,
    /// The context of the events below, or zero if there are none.
    pub events_context: AtomicU64,
    /// Events of the shim's own, each with the [`OpRef`] of the launch that it last followed.
    pub end_events: [[AtomicU64; 2]; END_EVENTS],
}

#[repr(C, align(65536))]
pub struct Streams {
    /// For each page and stream, the low bits of the position of the last mark that the GPU reached.
    pub marks: [[AtomicU32; PAGE / 4]; MARK_PAGES],
    pub pages: [MarkPage; MARK_PAGES],
    /// How many slots have ever been taken, and how many streams the program has created.
    pub used: AtomicU32,
    pub created: AtomicU32,
    /// One bit for each slot whose stream has been given work.
    pub active: [AtomicU64; STREAMS / 64],
    /// Operations that are in no stream's log.
    pub untracked: AtomicU64,
    /// Launches that had no mark because none could be placed safely.
    pub unmarked: AtomicU64,
    /// One bit for each slot about which the driver is to be asked.
    pub to_query: [AtomicU64; STREAMS / 64],
    /// The supervisor raises the first to have that done. The second follows it. The third is
    /// non-zero once there is a thread to ask.
    pub queries_wanted: AtomicU32,
    pub queries_done: AtomicU32,
    pub can_query: AtomicU32,
    pub slots: [Stream; STREAMS],
    /// From a stream's key to its slot plus one.
    pub by_key: Map<2048>,
    /// From an event to the [`OpRef`] of its last record.
    pub events: Map<8192>,
    /// From a kernel's handle to what the shim has learnt about it.
    pub kernels: Map<8192>,
    rings: [[Entry; RING as usize]; STREAMS],
}

fn set_bits(words: impl Iterator<Item = u64>) -> impl Iterator<Item = usize> {
    words.enumerate().flat_map(|(index, mut bits)| {
        std::iter::from_fn(move || {
            let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(64 * index + bit)
        })
    })
}

impl Streams {
    /// The slots whose streams have been given work.
    pub fn active(&self) -> impl Iterator<Item = usize> {
        set_bits(self.active.iter().map(|word| word.load(Relaxed)))
    }

    /// Takes the slots about which the driver is to be asked.
    pub fn take_queries(&self) -> impl Iterator<Item = usize> {
        set_bits(self.to_query.iter().map(|word| word.swap(0, Relaxed)))
    }

    /// Whether all that was queued on a stream is known to have finished.
    pub fn is_idle(&self, slot: usize) -> bool {
        self.completed(slot) >= self.slots[slot].queued().0
    }

    #[inline]
    pub fn write(&self, slot: usize, position: u64, op: &Op) {
        let entry = &self.rings[slot][(position % RING) as usize];
        entry.position.store(0, Relaxed);
        fence(Release);
        entry.op.write(op);
        entry.position.store(position, Release);
    }

    /// Fetches the entry for a position ahead of its use. The supervisor was the last to read it, so
    /// the write would otherwise wait for another processor.
    #[inline]
    pub fn prefetch(&self, slot: usize, position: u64) {
        let entry = &raw const self.rings[slot][(position % RING) as usize];
        // SAFETY: a prefetch changes nothing, and never faults.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) entry, options(readonly, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) entry, options(readonly, nostack, preserves_flags));
        }
    }

    /// None if it is being written, or has been overwritten.
    #[inline]
    pub fn read(&self, slot: usize, position: u64) -> Option<Op> {
        let entry = &self.rings[slot][(position % RING) as usize];
        let op = (entry.position.load(Acquire) == position).then(|| entry.op.read())?;
        fence(Acquire);
        (entry.position.load(Relaxed) == position).then_some(op)
    }

    /// The position of the last mark that the GPU has reached, or zero.
    #[inline(always)]
    pub fn reached(&self, slot: usize) -> u64 {
        let stream = &self.slots[slot];
        let page = (stream.mark_page.load(Relaxed) as usize).checked_sub(1);
        let low =
            page.and_then(|page| self.marks.get(page)).map_or(0, |marks| marks[slot].load(Acquire));
        let last = stream.queued().0;
        if low == 0 { 0 } else { last.saturating_sub((last as u32).wrapping_sub(low).into()) }
    }

    /// The last position that is known to have finished, by a wait, a callback or a mark.
    #[inline(always)]
    pub fn completed(&self, slot: usize) -> u64 {
        self.slots[slot].completed.load(Relaxed).max(self.reached(slot).saturating_sub(1))
    }

    pub fn has_finished(&self, op: OpRef) -> bool {
        op.slot().is_none_or(|slot| op.position() <= self.completed(slot))
    }
}
