//! Reading each operation once, as it is queued.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use super::origins::Origins;
use crate::abi::record::{Flags, Op, OpRef, RING, Thread};
use crate::abi::{Call, Role};
use crate::collect::preload::area::Area;
use crate::evidence::OpId;
use crate::history::profile::{Launch, Profiler};

/// So many of the threads that queued work last are sampled.
const MOST_THREADS: usize = 4;
const MOST_USERS: usize = 16;

#[derive(Default)]
pub struct LaunchReader {
    streams: BTreeMap<usize, StreamLog>,
    new: Vec<Launch>,
    /// The threads that have queued work, the latest first.
    tids: Vec<u32>,
    first_graph: Option<u64>,
    pub has_several_graphs: bool,
    origins: Origins,
}

#[derive(Default)]
pub struct StreamLog {
    read: u64,
    /// The last position that is known to have finished.
    pub finished: u64,
    /// The threads that have launched work on it.
    pub users: Vec<u32>,
    /// Its waits for events that it is not known to have passed.
    waits: VecDeque<(u64, OpRef)>,
}

#[inline]
pub fn is_work(op: &Op) -> bool {
    Call::from_number(op.call.into())
        .is_some_and(|call| call.role() == Role::Launch || call.moves_data())
        && !op.flags.has(Flags::FAILED)
}

#[inline]
pub fn awaited(op: &Op) -> Option<OpRef> {
    (u32::from(op.call) == Call::StreamWaitEvent.number()).then_some(OpRef(op.extra))
}

impl LaunchReader {
    /// Gives the new launches in the order of their queueing, and tells of each stream's progress.
    pub fn read(&mut self, area: &Area, profiler: &mut Profiler, now_ns: u64) -> &[Launch] {
        let (all, mut passed) = (&area.streams, Vec::new());
        self.new.clear();
        for slot in all.active() {
            let log = self.streams.entry(slot).or_default();
            let last = all.slots[slot].queued().0;
            let mut missed = 0;
            for position in (log.read + 1).max(last.saturating_sub(RING - 64))..last + 1 {
                // The last one may still be on its way into the log.
                let Some(op) = all.read(slot, position) else { continue };
                missed += position - std::mem::replace(&mut log.read, position) - 1;
                if let Some(record) = awaited(&op) {
                    log.waits.push_back((position, record));
                }
                if is_work(&op) {
                    if log.users.iter().all(|&user| user != op.tid) {
                        log.users.truncate(MOST_USERS);
                        log.users.insert(0, op.tid);
                    }
                    let is_graph = u32::from(op.call) == Call::GraphLaunch.number();
                    if is_graph {
                        self.has_several_graphs |=
                            *self.first_graph.get_or_insert(op.object) != op.object;
                    }
                    let [y, z] = op.grid_yz;
                    self.new.push(Launch {
                        queued_ns: op.queued_ns,
                        op: OpId { stream: slot as u32, position },
                        site: op.site,
                        caller: op.site,
                        name: op.name,
                        tid: op.tid,
                        blocks: op.grid_x.saturating_mul(u32::from(y) * u32::from(z)),
                        missed: std::mem::take(&mut missed).try_into().unwrap_or(u32::MAX),
                        is_optimizers: false,
                        is_tuners: false,
                        is_graph,
                    });
                }
            }
            log.finished = log.finished.max(all.completed(slot)).min(last);
            log.waits.drain(..log.waits.len().saturating_sub(RING as usize));
            let count = log.waits.partition_point(|wait| wait.0 <= log.finished);
            passed.extend(log.waits.drain(..count).map(|wait| wait.1));
        }
        // A stream that is past a wait for an event shows how far the event's own stream has come.
        for record in passed {
            if let Some(log) = record.slot().and_then(|slot| self.streams.get_mut(&slot)) {
                log.finished = log.finished.max(record.position());
            }
        }
        self.streams
            .iter()
            .for_each(|(&slot, log)| profiler.add_progress(slot as u32, log.finished, now_ns));
        self.new.sort_unstable_by_key(|launch| launch.queued_ns);
        for launch in &mut self.new {
            self.origins.classify(area, launch);
            if self.tids.first() != Some(&launch.tid) {
                self.tids.retain(|&tid| tid != launch.tid);
                self.tids.insert(0, launch.tid);
                self.tids.truncate(MOST_THREADS);
            }
        }
        &self.new
    }

    pub fn streams(&self) -> impl Iterator<Item = (usize, &StreamLog)> {
        self.streams.iter().map(|(&slot, log)| (slot, log))
    }

    pub fn has_finished(&self, op: OpRef) -> bool {
        op.slot()
            .and_then(|slot| self.streams.get(&slot))
            .is_none_or(|log| op.position() <= log.finished)
    }

    /// The live threads that launch work, the latest first. The main thread may be the one that gives them theirs.
    pub fn threads<'a>(&self, area: &'a Area, pid: u32) -> Vec<&'a Thread> {
        let main = (!self.tids.is_empty() && !self.tids.contains(&pid)).then_some(pid);
        let slot_of =
            |tid: u32| area.used_threads().iter().find(|thread| thread.tid.load(Relaxed) == tid);
        self.tids.iter().copied().chain(main).filter_map(slot_of).collect()
    }
}
