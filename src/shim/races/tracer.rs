//! Adding to the trace.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Call;
use crate::abi::record::{TraceEntry, TraceFlags, TraceKind, TraceStream};
use crate::process::attach::Slots;
use crate::process::sys;

const LOOK_EVERY_US: u32 = 200;
/// About ten seconds. Looks are counted, so time in which the job was suspended is not.
const MOST_LOOKS: usize = 40_000;

/// Adds the entries of one call.
#[derive(Clone, Copy)]
pub struct Tracer {
    pub slots: Slots,
    /// What they all have in common.
    pub entry: TraceEntry,
}

impl Tracer {
    pub fn new(slots: Slots, call: Call, site: u32, slot: Option<usize>) -> Self {
        let stream = slot.map_or(TraceStream::default(), |slot| {
            let stream = &slots.process.streams.slots[slot];
            TraceStream {
                slot: slot as u16,
                kind: stream.kind.load(Relaxed) as u16,
                number: stream.number.load(Relaxed),
                context: stream.context.load(Relaxed),
            }
        });
        let call = call.number() as u16;
        Self { slots, entry: TraceEntry { call, site, stream, ..TraceEntry::default() } }
    }

    pub fn add(&self, kind: TraceKind, object: u64) {
        self.push(TraceEntry { kind, object, ..self.entry });
    }

    pub fn access(&self, address: u64, bytes: u64, is_write: bool) {
        let flags = TraceFlags::NONE.with(TraceFlags::WRITE, is_write);
        self.push(TraceEntry {
            kind: TraceKind::ACCESS,
            flags,
            object: address,
            bytes,
            ..self.entry
        });
    }

    /// A lost entry could be the very wait that orders two accesses. So the thread waits for room,
    /// and if none comes, the trace ends here.
    pub fn push(&self, entry: TraceEntry) {
        let trace = &self.slots.process.trace;
        for _ in 0..MOST_LOOKS {
            if trace.is_cut_short.load(Relaxed) != 0 || trace.push(&entry) {
                return;
            }
            sys::usleep(LOOK_EVERY_US);
        }
        trace.is_cut_short.store(1, Relaxed);
    }
}
