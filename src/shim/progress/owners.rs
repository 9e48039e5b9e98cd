//! The contexts that the shim has seen being made, and has not seen end. It uses no other.
//!
//! Each has an owner, with which its streams and its registered memory end. A context that was
//! created is its own owner. A device's primary context and its green contexts have one together.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A context that finds no room gets no marks.
const MOST_CONTEXTS: usize = 1024;

struct Entry {
    /// Zero while the entry is free.
    owner: AtomicU64,
    /// Zero for a green context whose primary one has ended.
    context: AtomicU64,
    /// The `CUgreenCtx` of a green context, or zero.
    green: AtomicU64,
}

static ENTRIES: [Entry; MOST_CONTEXTS] = [const {
    Entry { owner: AtomicU64::new(0), context: AtomicU64::new(0), green: AtomicU64::new(0) }
}; MOST_CONTEXTS];
static USED: AtomicUsize = AtomicUsize::new(0);

/// What is known of a context.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// Zero if the context is not known to be alive.
    pub owner: u64,
    /// The context itself, or for a green one the primary context where that is known.
    pub handle: u64,
    /// The context itself if it is a green one, or else zero.
    pub green: u64,
}

impl Context {
    /// The handle that the program makes current.
    #[inline(always)]
    pub fn own_handle(self) -> u64 {
        if self.green != 0 { self.green } else { self.handle }
    }
}

/// Handles are addresses, so no handle is odd.
pub fn of_device(device: u32) -> u64 {
    u64::from(device) << 1 | 1
}

pub fn is_device(owner: u64) -> bool {
    owner & 1 != 0
}

pub fn device_of(owner: u64) -> u32 {
    (owner >> 1) as u32
}

fn entries() -> impl Iterator<Item = &'static Entry> {
    ENTRIES.iter().take(USED.load(Acquire))
}

pub fn add(context: u64, owner: u64, green: u64) {
    let is_won = |entry: &Entry| entry.owner.compare_exchange(0, owner, Acquire, Relaxed).is_ok();
    if let Some(index) = ENTRIES.iter().position(is_won) {
        ENTRIES[index].green.store(green, Relaxed);
        ENTRIES[index].context.store(context, Release);
        USED.fetch_max(index + 1, Release);
    }
}

pub fn find(context: u64) -> Context {
    let found = entries().find(|entry| context != 0 && entry.context.load(Acquire) == context);
    let Some(entry) = found else { return Context { handle: context, ..Context::default() } };
    let owner = entry.owner.load(Relaxed);
    match entry.green.load(Relaxed) {
        0 => Context { owner, handle: context, green: 0 },
        _ => Context { owner, handle: main_context(owner).unwrap_or(context), green: context },
    }
}

/// The one context of an owner that is not green.
pub fn main_context(owner: u64) -> Option<u64> {
    let mut own = entries().filter(|entry| entry.owner.load(Relaxed) == owner);
    own.find_map(|entry| {
        Some(entry.context.load(Acquire))
            .filter(|&context| context != 0 && entry.green.load(Relaxed) == 0)
    })
}

/// The context and the owner of a `CUgreenCtx`.
pub fn find_green(green: u64) -> Option<(u64, u64)> {
    let entry = entries().find(|entry| green != 0 && entry.green.load(Relaxed) == green)?;
    Some((entry.context.load(Acquire), entry.owner.load(Relaxed)))
}

/// Forgets a context that was created, or a `CUgreenCtx`.
pub fn remove(handle: u64) {
    let is_it = |entry: &&Entry| {
        handle != 0 && [&entry.context, &entry.green].iter().any(|own| own.load(Relaxed) == handle)
    };
    for entry in entries().filter(is_it) {
        entry.context.store(0, Relaxed);
        entry.green.store(0, Relaxed);
        entry.owner.store(0, Release);
    }
}

/// A primary context keeps its handle when it ends, but its green contexts end with it.
pub fn on_primary_end(owner: u64) {
    let is_own =
        |entry: &&Entry| entry.owner.load(Relaxed) == owner && entry.green.load(Relaxed) != 0;
    entries().filter(is_own).for_each(|entry| entry.context.store(0, Release));
}
