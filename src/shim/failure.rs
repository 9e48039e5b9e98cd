//! Failures that are worth a finding, and the one place where the shim waits.
//!
//! A program may abort as soon as such a call returns, so the thread stays until the supervisor
//! has read its stack.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::abi::record::wrapped::Role;
use crate::abi::record::{Header, Note, SEEN_BEFORE, What};
use crate::abi::{Call, clock};
use crate::attach::Place;
use crate::{getter, sys};

const NOT_INITIALIZED: u32 = 3;
/// All the waiting that one place in native code can come to.
const LONGEST_WAIT_NS: u64 = 250_000_000;
const LOOK_EVERY_US: u32 = 200;
/// A supervisor that has not looked for this long is gone, or stopped.
const SUPERVISOR_GONE_NS: u64 = 1_000_000_000;

static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FORKED_AFTER_INIT: AtomicBool = AtomicBool::new(false);
static FAULTED: AtomicBool = AtomicBool::new(false);
static SITES: [Site; 64] =
    [const { Site { key: AtomicU64::new(0), waited_ns: AtomicU64::new(0) } }; 64];

/// Many lines of a script, or calls into the CUDA runtime, reach the driver from one place in
/// native code. Only the supervisor can tell them apart, so a place goes on waiting until the
/// supervisor has met one of its lines twice, or its time is used up.
struct Site {
    key: AtomicU64,
    waited_ns: AtomicU64,
}

pub fn on_init() {
    INITIALIZED.store(true, Relaxed);
}

pub fn on_fork() {
    if INITIALIZED.load(Relaxed) && !FORKED_AFTER_INIT.swap(true, Relaxed) {
        getter::start_noting();
    }
}

#[inline]
pub fn is_noteworthy(header: &Header, call: Call, code: u32) -> bool {
    let sticky = header.sticky_codes.get(code as usize / 64);
    match code {
        // Every later call fails in the same way.
        _ if sticky.is_some_and(|word| word.load(Relaxed) >> (code % 64) & 1 != 0) => {
            !FAULTED.swap(true, Relaxed)
        }
        NOT_INITIALIZED => FORKED_AFTER_INIT.load(Relaxed),
        // 901 only says that the capture was broken before, which its end will say again.
        901 => call.role() == Role::EndCapture,
        900..=908 => true,
        _ => call.role() == Role::Free,
    }
}

#[cold]
pub fn report(Place { header, process, thread }: Place, note: &Note) {
    let attended = note.ended_ns < header.heartbeat_ns.load(Relaxed) + SUPERVISOR_GONE_NS;
    let site =
        site_of(note).filter(|site| attended && site.waited_ns.load(Relaxed) < LONGEST_WAIT_NS);
    thread.parked.store(if site.is_some() { note.began_ns } else { 0 }, Release);
    thread.call.leave();
    if process.queue.push(&Note { what: What::FAILURE, ..*note })
        && let Some(site) = site
    {
        let deadline_ns =
            note.ended_ns + LONGEST_WAIT_NS.saturating_sub(site.waited_ns.load(Relaxed));
        while thread.parked.load(Acquire) == note.began_ns && clock::now_ns() < deadline_ns {
            sys::keeping_errno(|| sys::usleep(LOOK_EVERY_US));
        }
        let waited_ns = match thread.parked.load(Relaxed) {
            SEEN_BEFORE => LONGEST_WAIT_NS,
            _ => clock::now_ns().saturating_sub(note.ended_ns),
        };
        site.waited_ns.fetch_add(waited_ns, Relaxed);
    }
    thread.parked.store(0, Release);
}

fn site_of(note: &Note) -> Option<&'static Site> {
    let key = note.native_site() ^ u64::from(note.code) << 48;
    SITES.iter().find(|site| {
        site.key.compare_exchange(0, key, Relaxed, Relaxed).err().is_none_or(|known| known == key)
    })
}
