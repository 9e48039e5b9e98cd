//! The notes that the supervisor must see one by one, from any thread of a process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::note::{Note, Shared};

/// Over 10 ms of the fastest calls that are noted here.
const CAPACITY: u64 = 1 << 15;

#[repr(C)]
struct Place {
    /// One more than the position of the note that it holds.
    stamp: AtomicU64,
    note: Shared,
}

#[repr(C, align(128))]
pub struct Queue {
    reserved: AtomicU64,
    read: AtomicU64,
    dropped: AtomicU64,
    places: [Place; CAPACITY as usize],
}

impl Queue {
    /// Adds a note, or counts it as dropped if the queue is full.
    #[allow(dead_code, reason = "only the shim writes")]
    pub fn push(&self, note: &Note) -> bool {
        let reserve = |next| (next < self.read.load(Acquire) + CAPACITY).then_some(next + 1);
        let Ok(position) = self.reserved.fetch_update(Relaxed, Relaxed, reserve) else {
            self.dropped.fetch_add(1, Relaxed);
            return false;
        };
        let place = &self.places[(position % CAPACITY) as usize];
        place.note.write(note);
        place.stamp.store(position + 1, Release);
        true
    }

    /// Takes the notes in order, up to one that is half written. If the writers are `gone`, it
    /// will stay so, and is passed over.
    pub fn drain(&self, gone: bool, mut take: impl FnMut(Note)) {
        let positions = self.read.load(Relaxed)..self.reserved.load(Relaxed);
        // The bound holds even if the program has scribbled on the cursors.
        for position in positions.take(CAPACITY as usize) {
            let place = &self.places[(position % CAPACITY) as usize];
            if place.stamp.load(Acquire) == position + 1 {
                take(place.note.read());
            } else if !gone {
                return;
            }
            self.read.store(position + 1, Release);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_note_of_racing_writers_arrives_in_order_or_is_counted() {
        // SAFETY: all zeroes is an empty queue.
        let queue = unsafe { Box::<Queue>::new_zeroed().assume_init() };
        let (mut last, mut taken) = ([0; 3], 0);
        let mut take = |note: Note| {
            assert!(std::mem::replace(&mut last[note.tid as usize], note.object) < note.object);
            taken += 1;
        };
        std::thread::scope(|scope| {
            let writers = [0, 1, 2].map(|tid| {
                let notes =
                    (1..=CAPACITY).map(move |object| Note { tid, object, ..Note::default() });
                scope.spawn(|| notes.for_each(|note| _ = queue.push(&note)))
            });
            while writers.iter().any(|writer| !writer.is_finished()) {
                queue.drain(false, &mut take);
            }
        });
        queue.drain(false, &mut take);
        assert!(taken >= CAPACITY);
        assert_eq!(taken + queue.dropped(), 3 * CAPACITY);
    }
}
