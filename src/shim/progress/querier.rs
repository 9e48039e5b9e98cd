//! A thread that asks the driver which streams are still busy, when the supervisor wants to know.
//!
//! No mark follows a stream's last launch, so only the driver can tell whether that has finished.
//! The program's own threads cannot ask: in a hang, they are the ones that are stuck.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::abi::record::{Stream, Streams};
use crate::abi::{Code, clock};
use crate::calls::captures;
use crate::process::sys;
use crate::progress::{driver, end_events};

/// A query can be stuck behind a full launch queue, so nothing waits for it for longer than this.
const LONGEST_WAIT_NS: u64 = 1_000_000_000;
const LOOK_EVERY_US: u32 = 50;
/// A stream with this many unfinished operations may have a full queue.
const NEARLY_FULL: u64 = 900;

static STARTED: AtomicBool = AtomicBool::new(false);
/// How many of the program's calls are ending something that a query would use.
static EXCLUSIONS: AtomicU32 = AtomicU32::new(0);
/// The slot that is being asked about, plus one.
static ASKING: AtomicUsize = AtomicUsize::new(0);

/// Keeps the thread out of the driver until it is dropped.
pub struct Exclusion;

impl Drop for Exclusion {
    fn drop(&mut self) {
        EXCLUSIONS.fetch_sub(1, SeqCst);
    }
}

/// Waits until there is no query about this slot, or about any.
pub fn exclude(slot: Option<usize>) -> Exclusion {
    EXCLUSIONS.fetch_add(1, SeqCst);
    let is_in_the_way = || {
        ASKING
            .load(SeqCst)
            .checked_sub(1)
            .is_some_and(|asked| slot.is_none_or(|slot| slot == asked))
    };
    if is_in_the_way() {
        let deadline_ns = clock::now_ns() + LONGEST_WAIT_NS;
        while is_in_the_way() && clock::now_ns() < deadline_ns {
            sys::keeping_errno(|| sys::usleep(LOOK_EVERY_US));
        }
    }
    Exclusion
}

#[inline]
pub fn start(all: &'static Streams) {
    extern "C" fn stop(_: c_int, _: usize) {
        std::mem::forget(exclude(None));
    }
    if !STARTED.load(Relaxed) && !STARTED.swap(true, Relaxed) {
        // The driver's exit handlers were registered before this one, so they run after it.
        sys::on_exit(stop, 0);
        let has_started =
            sys::keeping_errno(|| sys::spawn(serve, std::ptr::from_ref(all) as usize));
        all.can_query.store(has_started.into(), Release);
    }
}

pub fn on_fork() {
    STARTED.store(false, Relaxed);
    EXCLUSIONS.store(0, Relaxed);
    ASKING.store(0, Relaxed);
}

extern "C" fn serve(all: usize) {
    // SAFETY: it is the pointer that `start` passed, and the name is a C string.
    let all = unsafe {
        sys::prctl(sys::PR_SET_NAME, crate::abi::record::QUERIER_NAME.as_ptr());
        &*(all as *const Streams)
    };
    loop {
        sys::sleep_while(&all.queries_wanted, all.queries_done.load(Relaxed));
        let wanted = all.queries_wanted.load(Acquire);
        for slot in all.active() {
            ASKING.store(slot + 1, SeqCst);
            if EXCLUSIONS.load(SeqCst) == 0 {
                ask(all, slot, true);
            }
            ASKING.store(0, SeqCst);
        }
        all.queries_done.store(wanted, Release);
    }
}

/// Asks on the program's own thread, where that cannot block.
pub fn ask_before_destroying(all: &Streams, slot: usize) {
    if STARTED.load(Relaxed) && all.slots[slot].queued().0 < all.completed(slot) + NEARLY_FULL {
        ask(all, slot, false);
    }
}

fn ask(all: &Streams, slot: usize, sets_context: bool) {
    let stream = &all.slots[slot];
    let (last, is_settled) = stream.queued();
    let context = stream.context.load(Relaxed);
    if !is_settled || all.completed(slot) >= last || context == 0 || captures::any() {
        return;
    }
    // A per-thread stream can be named only by its thread, and a destroyed one not at all.
    let can_be_named =
        stream.key.load(Acquire) != 0 && stream.kind.load(Relaxed) != Stream::PER_THREAD;
    // SAFETY: neither the stream nor its context can be destroyed meanwhile. The end of a context
    // completes its streams, so this one's is still there.
    let code = driver::beside_captures(|| unsafe {
        if sets_context && driver::set_context(context) != Code::SUCCESS {
            return None;
        }
        let code = can_be_named.then(|| driver::query(stream.handle.load(Relaxed)));
        if sets_context {
            if code != Some(Code::SUCCESS) {
                end_events::ask(all, slot);
            }
            driver::set_context(0);
        }
        code
    });
    match code.flatten() {
        Some(Code::SUCCESS) => stream.complete(last),
        // If more was queued meanwhile, that may be all that is unfinished.
        Some(Code::NOT_READY) if stream.queued().0 == last => stream.seen_busy.store(last, Relaxed),
        _ => {}
    }
}
