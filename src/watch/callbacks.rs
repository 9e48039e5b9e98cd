//! A process's host callbacks: which are queued, and from which stream each running one came.

use std::collections::{HashMap, VecDeque};

use crate::abi::record::Note;

const MOST_QUEUED: usize = 1 << 18;

#[derive(Default)]
pub struct Callbacks {
    /// The calls that queued them, by function and argument.
    queued: HashMap<(u64, u64), VecDeque<Note>>,
    count: usize,
    /// The call that queued the last callback of each thread that runs them.
    running: HashMap<u32, Note>,
}

impl Callbacks {
    pub fn queueing(&mut self, note: &Note) {
        if self.count < MOST_QUEUED {
            self.queued.entry((note.object, note.extra)).or_default().push_back(*note);
            self.count += 1;
        }
    }

    /// The call that was to queue it has failed.
    pub fn retract(&mut self, call: &Note) {
        self.take(call, |queue| {
            let index = queue.iter().position(|queued| queued.began_ns == call.began_ns)?;
            queue.remove(index)
        });
    }

    pub fn began(&mut self, callback: &Note) {
        let is_ambiguous = |queue: &VecDeque<Note>| {
            queue.front().map(|first| first.stream) != queue.back().map(|last| last.stream)
        };
        // The same function and argument on two streams cannot be told apart.
        let origin = self.take(callback, |queue| {
            let stream_is_known = !is_ambiguous(queue);
            queue
                .pop_front()
                .map(|note| Note { stream: if stream_is_known { note.stream } else { 0 }, ..note })
        });
        self.running.insert(callback.tid, origin.unwrap_or_default());
    }

    fn take(
        &mut self,
        note: &Note,
        pick: impl FnOnce(&mut VecDeque<Note>) -> Option<Note>,
    ) -> Option<Note> {
        let key = (note.object, note.extra);
        let queue = self.queued.get_mut(&key)?;
        let taken = pick(queue)?;
        if queue.is_empty() {
            self.queued.remove(&key);
        }
        self.count -= 1;
        Some(taken)
    }

    /// A running callback's note, with the stream and context in which it was queued.
    pub fn placed(&self, callback: Note) -> Note {
        let origin = self.running.get(&callback.tid).copied().unwrap_or_default();
        Note { stream: origin.stream, context: origin.context, ..callback }
    }

    pub fn queued(&self) -> impl Iterator<Item = &Note> {
        self.queued.values().flatten()
    }
}
