//! Allocations that found no memory, and whether an allocator then tried again with success.

use std::collections::BTreeMap;

use crate::abi::{Code, clock};
use crate::evidence::{CallSpan, Facts};

const MOST_THREADS: usize = 1024;

/// Each thread's failed allocation, until its next one shows what became of it.
#[derive(Default)]
pub struct Retries(BTreeMap<u32, (CallSpan, Request)>);

/// A retry asks for the same, from within the same call of the program's.
#[derive(Clone, Copy, PartialEq)]
pub struct Request {
    pub bytes: u64,
    /// The list of Python frames, or zero.
    pub python: u32,
}

impl Retries {
    /// Takes an allocation, and gives the failures whose outcome is now known.
    pub fn allocated(&mut self, call: &CallSpan, request: Request) -> Vec<(Facts, CallSpan)> {
        let mut known = if self.0.len() > MOST_THREADS { self.give_up() } else { Vec::new() };
        let has_failed = call.code == Code::OUT_OF_MEMORY;
        match self.0.remove(&call.tid) {
            Some((first, earlier)) if earlier == request && has_failed => {
                self.0.insert(call.tid, (first, request));
                return known;
            }
            Some((first, earlier)) if earlier == request && call.code == Code::SUCCESS => {
                let time = clock::between(first.began_ns, call.began_ns) + call.time;
                let facts = Facts::OutOfMemory { bytes: request.bytes, was_retried: true };
                known.push((facts, CallSpan { time, ..first }));
            }
            other => known.extend(other.map(failure)),
        }
        if has_failed {
            self.0.insert(call.tid, (call.clone(), request));
        }
        known
    }

    /// The failures that no retry has followed.
    pub fn give_up(&mut self) -> Vec<(Facts, CallSpan)> {
        std::mem::take(&mut self.0).into_values().map(failure).collect()
    }
}

fn failure((call, request): (CallSpan, Request)) -> (Facts, CallSpan) {
    (Facts::OutOfMemory { bytes: request.bytes, was_retried: false }, call)
}
