//! Finding this process's area in the record, and this thread's slot, at their first call.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use crate::abi::rank::RANK_VARIABLES;
use crate::abi::record::{
    self, Header, PROCESSES, Process, READY, RECORD_VARIABLE, TOKEN_BYTES, Thread,
};
use crate::local::Local;
use crate::{arch, failure, sys};

const NO_KEY: u32 = u32::MAX;

static HEADER: AtomicPtr<Header> = AtomicPtr::new(ptr::null_mut());
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
static GAVE_UP: AtomicBool = AtomicBool::new(false);
/// Under this key each thread keeps the address of its slot, to free it when it ends.
static KEY: AtomicU32 = AtomicU32::new(NO_KEY);

/// Where the calling thread writes.
#[derive(Clone, Copy)]
pub struct Place {
    pub header: &'static Header,
    pub process: &'static Process,
    pub thread: &'static Thread,
}

/// Finds the calling thread a place, and its process an area if it has none yet.
#[cold]
pub fn claim(local: &Local) -> Option<Place> {
    let process = process().or_else(|| sys::keeping_errno(attach))?;
    // SAFETY: the header was stored before the process, and is never unmapped.
    let header = unsafe { &*HEADER.load(Relaxed) };
    let thread = sys::keeping_errno(|| claim_slot(process))?;
    local.tid.set(thread.tid.load(Relaxed));
    local.pthread.set(sys::pthread_self());
    local.threshold_ns.set(header.threshold_ns.load(Relaxed));
    local.has_worked.set(false);
    local.context.set(0);
    local.place.set(Some(Place { header, process, thread }));
    local.place.get()
}

#[inline]
fn process() -> Option<&'static Process> {
    // SAFETY: it is null, or points to an area that is never unmapped.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

pub extern "C" fn on_exit() {
    if let Some(process) = process() {
        process.exiting.store(1, Relaxed);
    }
}

/// Runs in a new child, which must not write as its parent.
pub extern "C" fn on_fork() {
    if !PROCESS.swap(ptr::null_mut(), Relaxed).is_null() {
        sys::pthread_setspecific(KEY.load(Relaxed), ptr::null());
    }
    Local::own().place.set(None);
    failure::on_fork();
}

#[cold]
fn attach() -> Option<&'static Process> {
    if !GAVE_UP.load(Relaxed) {
        let attached = make_key().and_then(|()| open_record()).and_then(|fd| {
            let attached = claim_area(fd);
            // SAFETY: the descriptor is the shim's own.
            unsafe { sys::close(fd) };
            attached
        });
        GAVE_UP.fetch_or(attached.is_none(), Relaxed);
    }
    process()
}

fn make_key() -> Option<()> {
    let mut key = NO_KEY;
    (sys::pthread_key_create(&mut key, on_thread_exit) == 0).then_some(())?;
    if KEY.compare_exchange(NO_KEY, key, AcqRel, Acquire).is_err() {
        sys::pthread_key_delete(key);
    }
    Some(())
}

fn open_record() -> Option<c_int> {
    let value = sys::variable(RECORD_VARIABLE)?.to_bytes_with_nul();
    let (token, path) = value.split_at_checked(TOKEN_BYTES)?;
    let path = CStr::from_bytes_with_nul(path).ok()?;
    let mut buffer = [0; 96];
    // Once the supervisor is gone, the path may name a file of some other process.
    sys::link_target(path, &mut buffer)?.windows(TOKEN_BYTES).find(|part| *part == token)?;
    // In another PID namespace, the supervisor would take this process for a different one.
    sys::number(sys::link_target(c"/proc/self", &mut buffer)?).filter(|&id| id == sys::getpid())?;
    // SAFETY: the path is a C string.
    Some(unsafe { sys::open(path.as_ptr(), sys::OPEN_FLAGS) }).filter(|&fd| fd >= 0)
}

/// `T` must be a part of the record, for which any bytes are valid.
fn map<T>(fd: c_int, offset: usize) -> Option<&'static T> {
    // SAFETY: this makes a new mapping, and the record is sealed against shrinking.
    unsafe {
        let address = sys::mmap(0, size_of::<T>(), sys::READ_WRITE, sys::MAP_SHARED, fd, offset);
        (address != -1).then(|| &*(address as *const T))
    }
}

fn claim_area(fd: c_int) -> Option<()> {
    let header: &Header = map(fd, 0)?;
    (header.size.load(Relaxed) == record::offset_of(PROCESSES) as u64).then_some(())?;
    let pid = sys::getpid();
    let is_won = |owner: &AtomicU32| owner.compare_exchange(0, pid, Acquire, Relaxed).is_ok();
    let index = header.owners.iter().position(is_won);
    let area = index.and_then(|index| map::<Process>(fd, record::offset_of(index)));
    let Some((index, area)) = index.zip(area) else {
        header.dropped_processes.fetch_add(1, Relaxed);
        return None;
    };

    // Threads that get here together do not wait for each other: all but one give their area back.
    HEADER.store(ptr::from_ref(header).cast_mut(), Relaxed);
    let address = ptr::from_ref(area).cast_mut();
    if PROCESS.compare_exchange(ptr::null_mut(), address, AcqRel, Acquire).is_ok() {
        let rank =
            RANK_VARIABLES.iter().find_map(|name| sys::number(sys::variable(name)?.to_bytes()));
        area.rank.store(rank.map_or(0, |rank| rank.wrapping_add(1)), Relaxed);
        header.owners[index].store(pid | READY, Release);
    } else {
        // SAFETY: no other thread has seen this mapping.
        unsafe { sys::munmap(address.cast(), size_of::<Process>()) };
        header.owners[index].store(0, Release);
    }
    Some(())
}

#[cold]
fn claim_slot(process: &'static Process) -> Option<&'static Thread> {
    let mut name = [0u64; 2];
    // SAFETY: a thread's name takes at most 16 bytes, and the system call has no arguments.
    let tid = unsafe {
        sys::prctl(sys::PR_GET_NAME, name.as_mut_ptr());
        sys::syscall(arch::SYS_GETTID) as u32
    };
    let is_won = |slot: &Thread| slot.tid.compare_exchange(0, tid, Acquire, Relaxed).is_ok();
    let Some(index) = process.threads.iter().position(is_won) else {
        process.dropped_calls.fetch_add(1, Relaxed);
        return None;
    };
    process.threads_used.fetch_max(index as u32 + 1, Relaxed);
    let thread = &process.threads[index];
    thread.name.iter().zip(name).for_each(|(word, part)| word.store(part, Relaxed));
    sys::pthread_setspecific(KEY.load(Relaxed), ptr::from_ref(thread).cast());
    Some(thread)
}

extern "C" fn on_thread_exit(slot: *const c_void) {
    // SAFETY: the key holds the address of a slot.
    let thread = unsafe { &*slot.cast::<Thread>() };
    // A thread can be cancelled in the middle of any of these.
    for activity in [&thread.call, &thread.callback, &thread.polling] {
        activity.leave();
    }
    thread.context_depth.store(0, Relaxed);
    thread.contexts[0].store(0, Relaxed);
    Local::own().place.set(None);
    thread.tid.store(0, Release);
}
