//! What a tracked process's threads are in the middle of.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Tracker;
use crate::abi::record::{CallEvent, EventKind, Flags, Stream, Thread};
use crate::abi::{Call, Code};
use crate::collect::preload::{poll_gap, streams};
use crate::evidence::{CallSpan, HostMemory, Wait, WaitKind};
use crate::history::fact::Callbacks;
use crate::inspect;
use crate::system::procfs::{self, Stat};

/// After this long in one wait, a thread is checked to be still alive.
const CHECK_AFTER: Duration = Duration::from_millis(500);
const MOST_NAMES: usize = 8192;

impl Tracker {
    pub(super) fn threads_waits(&mut self, now_ns: u64, is_alive: bool) -> Vec<Wait> {
        if self.names.len() > MOST_NAMES {
            let live: HashSet<_> =
                self.area.used_threads().iter().map(|slot| slot.tid.load(Relaxed)).collect();
            let cited = self.cited_threads();
            self.names.retain(|tid, _| live.contains(tid) || cited.contains(tid));
            self.named.retain(|tid| live.contains(tid));
        }
        let (mut waits, gap) = (Vec::new(), poll_gap(self.settings.limits));
        for thread in self.area.used_threads() {
            // A thread that has ended since the last tick is known only from its calls.
            let last = || thread.recent().next().map_or(0, |event| event.tid);
            let tid = Some(thread.tid.load(Relaxed)).filter(|&tid| tid != 0).unwrap_or_else(last);
            self.names.entry(tid).or_insert_with(|| name_of(thread));

            let last_poll_ns = thread.last_poll_ns.load(Relaxed);
            let polling = thread
                .polling
                .read()
                .filter(|_| self.history.pauses.awake(last_poll_ns, now_ns) < gap);
            let polling = polling.and_then(|first| self.span(&first, last_poll_ns));
            let unreturned = |event: CallEvent| {
                let earlier_calls = self
                    .area
                    .sites
                    .get(event.site)
                    .map_or(0, |site| site.waits.count.load(Relaxed));
                Some(CallSpan {
                    earlier_calls,
                    ..self.span(&CallEvent { ended_ns: 0, ..event }, now_ns)?
                })
            };
            // One of a loop's many queries is no wait of its own.
            let call = thread
                .call
                .read()
                .and_then(unreturned)
                .filter(|call| polling.is_none() || call.time >= gap);
            // NCCL's call is the wait, unless it has spent most of its time in one of the driver.
            let call = match thread.nccl.read().and_then(unreturned) {
                Some(outer) => call.filter(|inner| inner.time > outer.time / 2).or(Some(outer)),
                None => call,
            };
            let callback = thread.callback.read().and_then(unreturned);
            let spans = [
                (WaitKind::Call, call),
                (WaitKind::Callback, callback),
                (WaitKind::Polling, polling),
            ];
            // A thread that leaves by the bare system call tells the shim nothing.
            let is_long =
                spans.iter().flat_map(|(_, span)| span).any(|span| span.time >= CHECK_AFTER);
            let pid = self.history.process.pid;
            let has_thread = || match is_alive {
                // The end of a process takes its threads first, and their waits are then still open.
                true if procfs::has_thread(pid, tid) => true,
                true if Stat::of(pid).is_some_and(|stat| !stat.is_exiting) => false,
                _ => self.history.waits.iter().any(|wait| wait.span.tid == tid),
            };
            if is_long && !has_thread() {
                continue;
            }
            waits.extend(
                spans.into_iter().filter_map(|(kind, span)| Some(Wait { kind, span: span? })),
            );
        }
        waits
    }

    pub(super) fn callbacks(&self, now_ns: u64) -> Callbacks {
        let is_callback = |event: &CallEvent| event.kind == EventKind::CALLBACK;
        let moment =
            |event: &CallEvent| if is_callback(event) { event.ended_ns } else { event.began_ns };
        let last = self
            .area
            .used_threads()
            .iter()
            .filter_map(|thread| thread.recent().next())
            .max_by_key(moment);
        Callbacks {
            queued: streams::queued_callbacks(&self.area.streams)
                .filter_map(|event| self.span(&event, now_ns))
                .collect(),
            last: last.filter(is_callback).and_then(|event| self.span(&event, now_ns)),
        }
    }

    /// A call or callback, as it stood at `until_ns` if it had not ended by then.
    pub(super) fn span(&self, event: &CallEvent, until_ns: u64) -> Option<CallSpan> {
        let (call, flags) = (Call::from_number(event.call)?, event.flags);
        let ended_ns = Some(event.ended_ns).filter(|&ns| ns != 0);
        let time = self.history.pauses.awake(event.began_ns, ended_ns.unwrap_or(until_ns));
        let memories =
            [(Flags::PAGEABLE, HostMemory::Pageable), (Flags::PINNED, HostMemory::Pinned)];
        let has_backlog = call.role().queues_work() && event.kind != EventKind::CALLBACK;
        Some(CallSpan {
            ended_ns,
            code: Code(event.code),
            object: event.object,
            context: event.context,
            stack: (event.site != 0).then_some(event.site),
            op: streams::op_id(event.op),
            is_on_legacy_stream: event.op.slot().is_some_and(|slot| {
                self.area.streams.slots[slot].kind.load(Relaxed) == Stream::LEGACY
            }),
            backlog: if has_backlog { event.extra } else { 0 },
            kernel: self.area.text(event.name).map(|name| inspect::demangle(&name)),
            is_first_launch: flags.has(Flags::FIRST_LAUNCH),
            host_memory: memories
                .into_iter()
                .find(|memory| flags.has(memory.0))
                .map(|memory| memory.1),
            ..CallSpan::new(call, event.tid, event.began_ns, time)
        })
    }
}

pub(super) fn kind_of(event: &CallEvent) -> WaitKind {
    if event.kind == EventKind::CALLBACK { WaitKind::Callback } else { WaitKind::Call }
}

fn name_of(thread: &Thread) -> String {
    let bytes = thread.name.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
    let name = bytes.as_flattened().split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}
