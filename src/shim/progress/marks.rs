//! Progress marks: the GPU writes a launch's position to the record just before it runs the launch.
//!
//! A mark goes only before a launch, where it waits for nothing that the launch would not wait for.
//! One after a launch would hold up every stream that shares the connection to the device.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::abi::Code;
use crate::abi::record::{CONTEXTS, Context, MARKS_ALL, MARKS_OFF, STREAMS, Stream, Streams};
use crate::calls::intercepted::InterceptedCall;
use crate::process::sys;
use crate::progress::{driver, end_events, querier};

/// There is a mark at least once in this many operations.
const WINDOW: u64 = 64;
/// A mark costs about 2 µs. With `auto`, a stream earns one in this much time, and can save some up.
const INTERVAL_NS: u64 = 1_000_000;
const SAVED_UP: u64 = 48;
const PORTABLE_AND_MAPPED: u32 = 3;
/// The oldest driver that was seen to honour `CUDA_SCALE_LAUNCH_QUEUES`.
const SCALES_QUEUES: u32 = 13000;

/// The size of the launch queues, in quarters of the usual one.
static QUEUE_QUARTERS: AtomicU32 = AtomicU32::new(4);
/// Pages are taken in turn, so that one which the driver is slow to let go is not met again soon.
static NEXT_PAGE: AtomicUsize = AtomicUsize::new(0);

pub fn read_queue_size() {
    let mut version = 0;
    // SAFETY: the call takes only the reference.
    unsafe { driver::version(&mut version) };
    let quarters = match sys::variable(c"CUDA_SCALE_LAUNCH_QUEUES").map(|value| value.to_bytes()) {
        Some(b"0.25x") => 1,
        Some(b"0.5x") => 2,
        Some(b"2x") if version >= SCALES_QUEUES => 8,
        Some(b"4x") if version >= SCALES_QUEUES => 16,
        _ => 4,
    };
    QUEUE_QUARTERS.store(quarters, Relaxed);
}

/// Whether the queues hold 950 launches even with a mark before each and an event after it.
pub fn has_room_for_events() -> bool {
    QUEUE_QUARTERS.load(Relaxed) >= 12
}

/// Queues a mark before the launch at `position`, if one is due. Says whether that worked.
#[inline(always)]
pub fn place(
    intercepted: &InterceptedCall,
    handle: u64,
    slot: usize,
    position: u64,
) -> Option<bool> {
    let mode = intercepted.slots.header.marks.load(Relaxed);
    let stream = &intercepted.slots.process.streams.slots[slot];
    let last = stream.last_mark.load(Relaxed);
    let is_needed = last == 0 || position - last >= WINDOW;
    let is_affordable =
        mode == MARKS_ALL || intercepted.event.began_ns >= stream.next_mark_ns.load(Relaxed);
    (mode != MARKS_OFF && (is_needed || is_affordable)).then_some(())?;
    write(intercepted, handle, slot, position, is_needed)
}

#[inline(never)]
fn write(
    intercepted: &InterceptedCall,
    handle: u64,
    slot: usize,
    position: u64,
    is_needed: bool,
) -> Option<bool> {
    let process = intercepted.slots.process;
    let (all, now_ns) = (&process.streams, intercepted.event.began_ns);
    let stream = &all.slots[slot];
    // After a wait, the position alone shows how far the stream has come.
    let is_alone = all.created.load(Relaxed) == 0 && !has_neighbours(all);
    if !is_needed && is_alone && stream.is_complete_to(position - 1) {
        return None;
    }
    if !is_needed && !take_room(all, slot, position, process.connections.load(Relaxed)) {
        return None;
    }
    let earliest_ns = now_ns.saturating_sub(SAVED_UP * INTERVAL_NS);
    let next_ns = stream.next_mark_ns.load(Relaxed).clamp(earliest_ns, now_ns) + INTERVAL_NS;
    stream.next_mark_ns.store(next_ns, Relaxed);
    stream.last_mark.store(position, Relaxed);

    // The mark waits for room in the queue and for the driver's lock, as the launch would have.
    intercepted.enter();
    let is_placed = page_for(intercepted, stream).is_some_and(|(page, address)| {
        if stream.mark_page.swap(page as u32 + 1, Relaxed) != page as u32 + 1 {
            all.marks[page][slot].store(0, Relaxed);
        }
        // SAFETY: the program is about to use the same stream, and the page is registered.
        let code =
            unsafe { driver::write_value(handle, address + 4 * slot as u64, position as u32, 0) };
        code == Code::SUCCESS
    });
    if is_placed {
        querier::start(all);
    }
    Some(is_placed)
}

/// Whether another stream could keep a launch from starting.
pub fn has_neighbours(all: &Streams) -> bool {
    all.active().nth(1).is_some()
}

/// Each mark takes a place in a queue of 1,021, which streams on one connection share. At most 16
/// are necessary ones, so a limit on the others leaves room for 950 launches.
fn take_room(all: &Streams, slot: usize, position: u64, connections: u32) -> bool {
    let quarters = QUEUE_QUARTERS.load(Relaxed) as usize;
    if quarters > 4 {
        return true;
    }
    let stream = &all.slots[slot];
    let sharing = all.active().count().div_ceil(connections.max(1) as usize).max(1);
    let size = stream.extra_marks.len();
    let limit = (size * quarters / 4 / sharing).max(2);
    let count = stream.extra_mark_count.load(Relaxed) as usize;
    let oldest = stream.extra_marks[(count + size - limit) % size].load(Relaxed);
    let has_room = oldest <= all.completed(slot) + 1;
    if has_room {
        stream.extra_marks[count % size].store(position, Relaxed);
        stream.extra_mark_count.store(count as u64 + 1, Relaxed);
    }
    has_room
}

/// The page of marks of the stream's context, and its address on the device.
///
/// A write to a page that is no longer registered would be a device fault. So the driver is asked
/// each time whether the current context is still the one that registered it.
fn page_for(intercepted: &InterceptedCall, stream: &Stream) -> Option<(usize, u64)> {
    let (all, current, mut id) = (&intercepted.slots.process.streams, intercepted.event.context, 0);
    // SAFETY: a null handle means the current context.
    let has_id = unsafe { driver::context_id(0, &mut id) } == Code::SUCCESS;
    (has_id && current != 0 && stream.context.load(Relaxed) == current).then_some(())?;
    let is_own = |&page: &usize| all.contexts[page].handle.load(Acquire) == current;
    let last = (stream.mark_page.load(Relaxed) as usize).checked_sub(1);
    let page =
        last.into_iter().chain(0..CONTEXTS).find(is_own).or_else(|| register(intercepted, id))?;
    let Context { id: known_id, marks, .. } = &all.contexts[page];
    let address = marks.load(Acquire);
    (address != 0 && known_id.load(Relaxed) == id).then_some((page, address))
}

#[cold]
fn register(intercepted: &InterceptedCall, id: u64) -> Option<usize> {
    let (all, context) = (&intercepted.slots.process.streams, intercepted.event.context);
    let start = NEXT_PAGE.fetch_add(1, Relaxed);
    let page = (start..start + CONTEXTS).map(|page| page % CONTEXTS).find(|&page| {
        all.contexts[page].handle.compare_exchange(0, context, Acquire, Relaxed).is_ok()
    })?;
    let (host, mut device) = (all.marks[page].as_ptr() as usize, 0);
    let bytes = (4 * STREAMS).next_multiple_of(sys::getpagesize() as usize);
    // SAFETY: the page is mapped for as long as the process lasts.
    let is_mapped = driver::beside_captures(|| unsafe {
        driver::register(host, bytes, PORTABLE_AND_MAPPED) == Code::SUCCESS
            && driver::device_address(&mut device, host, 0) == Code::SUCCESS
    });
    if intercepted.slots.header.marks.load(Relaxed) == MARKS_ALL {
        driver::beside_captures(|| end_events::create(&all.contexts[page]));
    }
    all.contexts[page].id.store(id, Relaxed);
    all.contexts[page].marks.store(if is_mapped == Some(true) { device } else { 0 }, Release);
    Some(page)
}

/// The registration has ended with the context.
pub fn on_context_end(all: &Streams, context: u64) {
    for known in all.contexts.iter().filter(|known| known.handle.load(Relaxed) == context) {
        known.marks.store(0, Relaxed);
        known.handle.store(0, Release);
    }
}
