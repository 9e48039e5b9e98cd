//! Room in the launch queues.
//!
//! Each mark takes a place in a queue of 1,021, which the streams on one connection share. At most
//! 17 of those in a full queue are needed ones, so a limit on the others leaves room for 950 launches.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::driver;
use crate::abi::record::{OpRef, Streams};
use crate::process::sys;

/// How many other marks may wait in one queue of the usual size.
const FOR_EACH_QUEUE: usize = 48;
pub const MOST_CONNECTIONS: u32 = 32;
/// A mark that waits for long must not keep the places behind it from being used.
const PLACES_TRIED: usize = 4;
/// The oldest driver that was seen to honour `CUDA_SCALE_LAUNCH_QUEUES`.
const SCALES_QUEUES: u32 = 13000;

/// The size of the launch queues, in quarters of the usual one.
static QUEUE_QUARTERS: AtomicU32 = AtomicU32::new(4);
/// The operations behind the process's last marks. A place is free once the GPU has reached its own.
static PLACES: [AtomicU64; FOR_EACH_QUEUE * MOST_CONNECTIONS as usize] =
    [const { AtomicU64::new(0) }; FOR_EACH_QUEUE * MOST_CONNECTIONS as usize];
static NEXT_PLACE: AtomicUsize = AtomicUsize::new(0);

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

/// Takes room for a mark that is not a needed one. Each stream has a share of its connection's room,
/// and all streams together have no more than all the connections do.
pub fn take(all: &Streams, slot: usize, position: u64, connections: u32) -> bool {
    let quarters = QUEUE_QUARTERS.load(Relaxed) as usize;
    if quarters > 4 {
        return true;
    }
    let (stream, for_each_queue) = (&all.slots[slot], FOR_EACH_QUEUE * quarters / 4);
    let connections = connections.clamp(1, MOST_CONNECTIONS) as usize;
    let sharing = all.active().count().div_ceil(connections).max(1);
    let (size, share) = (stream.extra_marks.len(), (for_each_queue / sharing).max(2));
    let count = stream.extra_mark_count.load(Relaxed) as usize;
    let oldest = stream.extra_marks[(count + size - share) % size].load(Relaxed);
    let has_room = oldest <= all.completed(slot) + 1
        && take_place(all, OpRef::new(slot, position), for_each_queue * connections);
    if has_room {
        stream.extra_marks[count % size].store(position, Relaxed);
        stream.extra_mark_count.store(count as u64 + 1, Relaxed);
    }
    has_room
}

fn take_place(all: &Streams, op: OpRef, places: usize) -> bool {
    (0..PLACES_TRIED).any(|_| {
        let place = &PLACES[NEXT_PLACE.fetch_add(1, Relaxed) % places];
        let old = OpRef(place.load(Relaxed));
        old.slot().is_none_or(|slot| old.position() <= all.completed(slot) + 1)
            && place.compare_exchange(old.0, op.0, Relaxed, Relaxed).is_ok()
    })
}
