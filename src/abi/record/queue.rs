//! The events that the supervisor must see one by one, from any thread of a process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::event::{CallEvent, Shared};

/// Over 10 ms of the fastest calls that are queued here.
const CAPACITY: u64 = 1 << 15;

/// How much of the queue an event may fill. The rest is kept for events that matter more.
#[derive(Clone, Copy)]
pub enum Priority {
    /// Losing it loses detail, and no error.
    Detail = 12,
    /// A failure like an earlier one from the same place, or the start or end of a capture.
    Context = 14,
    /// The first failure of its kind from a place.
    Failure = 16,
}

#[repr(C)]
struct Entry {
    /// One more than the position of the event that it holds.
    stamp: AtomicU64,
    event: Shared<CallEvent>,
}

#[repr(C, align(128))]
pub struct Queue {
    reserved: AtomicU64,
    read: AtomicU64,
    dropped_details: AtomicU64,
    dropped_failures: AtomicU64,
    entries: [Entry; CAPACITY as usize],
}

impl Queue {
    /// Adds an event, or counts it as dropped if there is no room for it.
    pub fn push(&self, event: &CallEvent, priority: Priority) -> bool {
        let room = CAPACITY * priority as u64 / Priority::Failure as u64;
        let reserve = |next| (next < self.read.load(Acquire) + room).then_some(next + 1);
        let Ok(position) = self.reserved.fetch_update(Relaxed, Relaxed, reserve) else {
            match priority {
                Priority::Detail => self.dropped_details.fetch_add(1, Relaxed),
                _ => self.dropped_failures.fetch_add(1, Relaxed),
            };
            return false;
        };
        let entry = &self.entries[(position % CAPACITY) as usize];
        entry.event.write(event);
        entry.stamp.store(position + 1, Release);
        true
    }

    /// Takes the events in order, up to one that is half written. If the writers are `gone`, it
    /// will stay so, and is passed over.
    pub fn drain(&self, gone: bool, mut take: impl FnMut(CallEvent)) {
        let positions = self.read.load(Relaxed)..self.reserved.load(Relaxed);
        // The bound holds even if the program has scribbled on the cursors.
        for position in positions.take(CAPACITY as usize) {
            let entry = &self.entries[(position % CAPACITY) as usize];
            if entry.stamp.load(Acquire) == position + 1 {
                take(entry.event.read());
            } else if !gone {
                return;
            }
            self.read.store(position + 1, Release);
        }
    }

    pub fn dropped_details(&self) -> u64 {
        self.dropped_details.load(Relaxed)
    }

    /// The dropped events that could have shown an error.
    pub fn dropped_failures(&self) -> u64 {
        self.dropped_failures.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Box<Queue> {
        // SAFETY: all zeroes is an empty queue.
        unsafe { Box::<Queue>::new_zeroed().assume_init() }
    }

    #[test]
    fn each_event_of_racing_writers_arrives_in_order_or_is_counted() {
        let queue = empty();
        let (mut last, mut taken) = ([0; 3], 0);
        let mut take = |event: CallEvent| {
            assert!(std::mem::replace(&mut last[event.tid as usize], event.object) < event.object);
            taken += 1;
        };
        std::thread::scope(|scope| {
            let writers = [0, 1, 2].map(|tid| {
                let events = (1..=CAPACITY).map(move |object| CallEvent {
                    tid,
                    object,
                    ..CallEvent::default()
                });
                scope.spawn(|| events.for_each(|event| _ = queue.push(&event, Priority::Failure)))
            });
            while writers.iter().any(|writer| !writer.is_finished()) {
                queue.drain(false, &mut take);
            }
        });
        queue.drain(false, &mut take);
        assert!(taken >= CAPACITY);
        assert_eq!(taken + queue.dropped_failures(), 3 * CAPACITY);
    }

    #[test]
    fn details_and_repeats_leave_room_for_a_new_failure() {
        let (queue, event) = (empty(), CallEvent::default());
        for priority in [Priority::Detail, Priority::Context] {
            while queue.push(&event, priority) {}
        }
        assert!(queue.push(&event, Priority::Failure));
    }
}
