//! Guards on the pinned memory of a copy, from when it is queued until the host may know that it
//! has finished.
//!
//! A system call fails on a protected page. So a page is protected only if the copy uses all of
//! it that the program owns, and a correct program never touches it. Of a smaller upload, the
//! contents are compared.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::tracer::Tracer;
use super::{TracedCall, faults};
use crate::abi::record::{Arena, Map, Stream, TraceEntry, TraceFlags, TraceKind};
use crate::process::sys;
use crate::stacks::sites::Depth;

const MOST_GUARDS: usize = 64;
const NO_ACCESS: i32 = 0;
/// Set in an allocation's size once a copy has written to it, so that a change may be the GPU's.
const IS_DOWNLOADED_TO: u64 = 1 << 63;
const GROUP_BITS: u32 = 16;

struct Guard {
    copied: Range<u64>,
    check: Check,
    /// The copy's stream, as [`group_of`] gives it.
    group: u64,
    time: u64,
    /// Whether an event has since been recorded there, by which other streams can wait for it.
    is_awaitable: bool,
}

impl Guard {
    fn overlaps(&self, range: &Range<u64>) -> bool {
        self.copied.start < range.end && range.start < self.copied.end
    }
}

enum Check {
    Protected(Range<u64>),
    Digest(u64),
}

struct Guards(UnsafeCell<[Option<Guard>; MOST_GUARDS]>);

// SAFETY: they are used only under the lock.
unsafe impl Sync for Guards {}

static GUARDS: Guards = Guards(UnsafeCell::new([const { None }; MOST_GUARDS]));
static IS_LOCKED: AtomicBool = AtomicBool::new(false);
/// From the start of each pinned allocation to the size that the program asked for.
static SIZES: Map<2048> = Map::new();
/// From an event to the time and the group of its last record.
static EVENTS: Map<2048> = Map::new();
/// It counts copies and records.
static TIME: AtomicU64 = AtomicU64::new(1);
static UNFINISHED_CALLBACKS: AtomicU32 = AtomicU32::new(0);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static HAS_OPAQUE_COPIES: AtomicBool = AtomicBool::new(false);

fn locked<T>(body: impl FnOnce(&mut [Option<Guard>]) -> T) -> T {
    while IS_LOCKED.swap(true, Acquire) {
        sys::usleep(1);
    }
    // SAFETY: the lock is held.
    let result = body(unsafe { &mut *GUARDS.0.get() });
    IS_LOCKED.store(false, Release);
    result
}

/// The default streams and the blocking ones wait for each other, and count as one.
fn group_of(tracer: &Tracer) -> u64 {
    let stream = tracer.entry.stream;
    if u32::from(stream.kind) == Stream::NON_BLOCKING { u64::from(stream.slot) + 1 } else { 0 }
}

/// `pinned_bytes` is zero for any memory that the driver has not allocated as pinned.
pub fn on_allocation(start: u64, pinned_bytes: u64) {
    match pinned_bytes {
        _ if start == 0 => {}
        0 => SIZES.remove(start),
        _ => _ = SIZES.set(start, pinned_bytes, |_| false),
    }
}

/// The driver may touch the memory of a copy itself.
pub fn before_copy(traced: &TracedCall, start: u64, copied: Range<u64>, is_write: bool) {
    if let Some(size) = SIZES.get(start).filter(|_| is_write) {
        SIZES.set(start, size | IS_DOWNLOADED_TO, |_| false);
    }
    let mut intercepted = traced.intercepted();
    intercepted.note_site(Depth::Quick);
    release(&traced.tracer(intercepted.event.site), |guard| guard.overlaps(&copied));
}

pub fn before_opaque_copy(tracer: &Tracer) {
    HAS_OPAQUE_COPIES.store(true, Relaxed);
    release_all(tracer);
}

/// Guards a part of the allocation at `start`. False if that cannot be done safely.
pub fn add(tracer: &Tracer, start: u64, copied: Range<u64>, is_write: bool) -> bool {
    let Some(known) = SIZES.get(start) else { return false };
    let (end, page) = (start + (known & !IS_DOWNLOADED_TO), sys::getpagesize() as u64);
    // The padding after the allocation is nobody's.
    let last =
        if copied.end == end { start + (end - start).next_multiple_of(page) } else { copied.end };
    let pages = copied.start.next_multiple_of(page)..last / page * page;
    let can_compare = known & IS_DOWNLOADED_TO == 0 && !HAS_OPAQUE_COPIES.load(Relaxed);
    locked(|guards| {
        // A callback that is ahead of the copy may still use the memory.
        let is_safe = !IS_STOPPED.load(SeqCst)
            && UNFINISHED_CALLBACKS.load(SeqCst) == 0
            && copied.end <= end
            && tracer.entry.stream.kind != 0;
        (is_safe && !guards.iter().flatten().any(|guard| guard.overlaps(&copied))).then_some(())?;
        let free = guards.iter_mut().find(|guard| guard.is_none())?;
        let access = if is_write { NO_ACCESS } else { sys::READ };
        let check = match !pages.is_empty() && faults::catch() && protect(&pages, access) {
            true => Check::Protected(pages),
            false => Check::Digest(can_compare.then(|| digest(&copied))?),
        };
        let (group, time) = (group_of(tracer), TIME.fetch_add(1, Relaxed));
        *free = Some(Guard { copied, check, group, time, is_awaitable: false });
        Some(())
    })
    .is_some()
}

fn protect(pages: &Range<u64>, access: i32) -> bool {
    // SAFETY: the pages belong to a pinned allocation, whose guards go before it is freed.
    unsafe { sys::mprotect(pages.start as usize, (pages.end - pages.start) as usize, access) == 0 }
}

/// Of the first bytes, which is enough to show that a buffer was filled again.
fn digest(copied: &Range<u64>) -> u64 {
    const MOST_BYTES: usize = 8192;
    // SAFETY: as above, and no other guard overlaps the range.
    let read = |address| unsafe { (address as *const u8).read_volatile() };
    copied.clone().take(MOST_BYTES).fold(0, |hash, address| Arena::mix(hash, read(address).into()))
}

/// Ends guards, and traces a write for each whose contents have changed.
fn release(tracer: &Tracer, is_over: impl Fn(&Guard) -> bool) {
    locked(|guards| {
        for guard in guards.iter_mut().filter_map(|guard| guard.take_if(|guard| is_over(guard))) {
            match guard.check {
                Check::Protected(pages) => _ = protect(&pages, sys::READ_WRITE),
                Check::Digest(before) if before != digest(&guard.copied) => {
                    tracer.push(TraceEntry {
                        kind: TraceKind::HOST_ACCESS,
                        flags: TraceFlags::WRITE.with(TraceFlags::NOTICED_LATER, true),
                        object: guard.copied.start,
                        bytes: guard.copied.end - guard.copied.start,
                        ..tracer.entry
                    })
                }
                Check::Digest(_) => {}
            }
        }
    });
}

pub fn release_all(tracer: &Tracer) {
    release(tracer, |_| true);
}

/// Ends the guard that protects an address, and gives its pages.
pub fn release_at(address: u64) -> Option<Range<u64>> {
    locked(|guards| {
        guards.iter_mut().find_map(|guard| unprotect(guard, |pages| pages.contains(&address)))
    })
}

/// Ends all protection, and runs `then` before there can be more.
pub fn unprotect_all(then: impl FnOnce()) {
    locked(|guards| {
        guards.iter_mut().for_each(|guard| _ = unprotect(guard, |_| true));
        then();
    });
}

fn unprotect(
    guard: &mut Option<Guard>,
    is_wanted: impl Fn(&Range<u64>) -> bool,
) -> Option<Range<u64>> {
    let Check::Protected(pages) = &guard.as_ref()?.check else { return None };
    let pages = Some(pages.clone()).filter(is_wanted)?;
    protect(&pages, sys::READ_WRITE);
    *guard = None;
    Some(pages)
}

/// It changes whenever a guard is added.
pub fn time() -> u64 {
    TIME.load(Relaxed)
}

pub fn on_record(tracer: &Tracer, event: u64) {
    let group = group_of(tracer);
    locked(|guards| {
        guards.iter_mut().flatten().for_each(|guard| guard.is_awaitable |= guard.group == group);
        EVENTS.set(event, TIME.fetch_add(1, Relaxed) << GROUP_BITS | group, |_| true);
    });
}

pub fn forget_event(event: u64) {
    if event != 0 {
        EVENTS.remove(event);
    }
}

/// An event whose record was not seen may follow any copy.
pub fn on_stream_wait(tracer: &Tracer, event: u64) {
    if EVENTS.get(event).is_none() {
        release_all(tracer);
    }
}

pub fn on_event_done(tracer: &Tracer, event: u64) {
    match EVENTS.get(event) {
        Some(record) => release_before(tracer, record >> GROUP_BITS, record % (1 << GROUP_BITS)),
        None => release_all(tracer),
    }
}

pub fn on_stream_done(tracer: &Tracer) {
    release_before(tracer, u64::MAX, group_of(tracer));
}

fn release_before(tracer: &Tracer, time: u64, group: u64) {
    release(tracer, |guard| guard.time < time && (guard.group == group || guard.is_awaitable));
}

pub fn on_callback_queued() {
    UNFINISHED_CALLBACKS.fetch_add(1, SeqCst);
}

pub fn on_callback_ended() {
    let _ = UNFINISHED_CALLBACKS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// Ends all guards for good.
pub fn stop(tracer: &Tracer) {
    IS_STOPPED.store(true, SeqCst);
    release_all(tracer);
}

/// A child has no copies under way, and may not have the memory at all.
pub fn on_fork() {
    IS_LOCKED.store(false, Release);
    if TIME.load(Relaxed) > 1 {
        unprotect_all(|| ());
        locked(|guards| guards.fill_with(|| None));
    }
}
