//! The lives of a process's allocations and contexts, to explain a free that fails.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use crate::abi::{Call, Code};
use crate::evidence::{CallSpan, CreatedContexts, Pointer, Times};

/// Freed pointers are remembered in two generations of this many.
const GENERATION: usize = 1 << 12;
const MOST_LIVE: usize = 1 << 18;
const MOST_TEARDOWNS: usize = 1024;
const MOST_THREADS: usize = 1024;
/// Bringing a context up or down takes tens of milliseconds. A quicker retain or release only
/// changed a count, whatever the counts that were seen: the runtime can hold one unseen.
const REAL_WORK: Duration = Duration::from_millis(2);

struct Allocation {
    call: Call,
    bytes: u64,
    context: u64,
    at_ns: u64,
}

#[derive(Default)]
struct Primary {
    context: u64,
    retains: u64,
    is_up: bool,
}

#[derive(Default)]
pub struct Ledger {
    live: BTreeMap<u64, Allocation>,
    freed: [HashMap<u64, CallSpan>; 2],
    /// Whether a pointer that is not known may only have been forgotten.
    has_forgotten: bool,
    /// By device.
    primaries: BTreeMap<u32, Primary>,
    /// The device of each other context.
    devices: BTreeMap<u64, u32>,
    teardowns: VecDeque<(u64, CallSpan)>,
}

impl Ledger {
    pub fn allocated(&mut self, span: &CallSpan, bytes: u64) {
        if self.live.len() >= MOST_LIVE {
            self.live.pop_first();
            self.has_forgotten = true;
        }
        let allocation =
            Allocation { call: span.call, bytes, context: span.context, at_ns: ended_ns(span) };
        self.live.insert(span.object, allocation);
    }

    pub fn freed(&mut self, span: &CallSpan) {
        let pointer = span.object;
        // Another thread may have been given the address again before this free was recorded.
        if self.live.get(&pointer).is_some_and(|live| live.at_ns <= span.began_ns) {
            self.live.remove(&pointer);
        }
        if self.freed[0].len() >= GENERATION {
            self.freed.swap(0, 1);
            self.has_forgotten |= !self.freed[0].is_empty();
            self.freed[0].clear();
        }
        self.freed[0].insert(pointer, span.clone());
    }

    /// Follows a call that succeeded in creating, retaining, releasing or destroying a context.
    pub fn context_call(
        &mut self,
        span: &CallSpan,
        device: u32,
        created: &mut Vec<CreatedContexts>,
    ) {
        let object = span.object;
        let ended = match span.call {
            Call::CtxCreate => {
                self.devices.insert(object, device);
                return count_creation(created, device, span);
            }
            Call::CtxDestroy | Call::CtxDetach => {
                self.devices.remove(&object).map(|device| (object, device))
            }
            call => {
                let primary = self.primaries.entry(device).or_default();
                if call == Call::DevicePrimaryCtxRetain {
                    (primary.context, primary.retains) = (object, primary.retains + 1);
                    if !std::mem::replace(&mut primary.is_up, true) && span.time >= REAL_WORK {
                        count_creation(created, device, span);
                    }
                    return;
                }
                primary.retains =
                    primary.retains.saturating_sub((call == Call::DevicePrimaryCtxRelease).into());
                let was_last = primary.retains == 0 && span.time >= REAL_WORK;
                let ends = primary.is_up && (was_last || call == Call::DevicePrimaryCtxReset);
                primary.is_up &= !ends;
                ends.then_some((primary.context, device))
            }
        };
        let Some((context, device)) = ended else { return };
        created
            .iter_mut()
            .filter(|contexts| contexts.device == device)
            .for_each(|contexts| contexts.destroying += span.time);
        if self.teardowns.len() >= MOST_TEARDOWNS {
            self.teardowns.pop_front();
        }
        self.teardowns.push_back((context, span.clone()));
    }

    /// What became of the pointer that `free` failed on. `is_whole` is whether no event was dropped.
    pub fn explain(&self, free: &CallSpan, is_whole: bool) -> Pointer {
        let pointer = free.object;
        if !is_whole {
            return Pointer::Unknown;
        }
        if let Some(live) = self.live.get(&pointer) {
            // A pool's memory belongs to the device, and outlives a context.
            let is_pooled = matches!(live.call, Call::MemAllocAsync | Call::MemAllocFromPoolAsync);
            let owners = self.teardown(live.context, live.at_ns).filter(|_| !is_pooled);
            let current = || {
                self.teardown(free.context, 0).filter(|_| free.code == Code::CONTEXT_IS_DESTROYED)
            };
            return owners
                .or_else(current)
                .map_or(Pointer::Live(live.call), Pointer::ContextDestroyed);
        }
        if let Some(first) = self.freed.iter().find_map(|freed| freed.get(&pointer)) {
            return Pointer::Freed(first.clone());
        }
        match self.live.range(..pointer).next_back() {
            _ if self.has_forgotten => Pointer::Unknown,
            Some((&start, live)) if pointer - start < live.bytes => Pointer::Inside(start),
            _ => Pointer::NeverAllocated,
        }
    }

    /// The first end of a context after a time. Any context will do for one that is not known.
    fn teardown(&self, context: u64, after_ns: u64) -> Option<CallSpan> {
        let mut later = self.teardowns.iter().filter(|(_, span)| ended_ns(span) > after_ns);
        later.find(|(ended, _)| context == 0 || *ended == context).map(|(_, span)| span.clone())
    }
}

fn ended_ns(span: &CallSpan) -> u64 {
    span.ended_ns.unwrap_or(u64::MAX)
}

fn count_creation(created: &mut Vec<CreatedContexts>, device: u32, span: &CallSpan) {
    let Some(known) = created.iter_mut().find(|known| known.device == device) else {
        let (example, creating, threads) =
            (span.clone(), Times::once(span.time), [span.tid].into());
        return created.push(CreatedContexts {
            device,
            example,
            creating,
            destroying: Duration::ZERO,
            threads,
        });
    };
    // The first one is often a library's start-up, and not the place that repeats.
    if known.creating.count == 1 {
        known.example = span.clone();
    }
    known.creating.add(Times::once(span.time));
    if known.threads.len() < MOST_THREADS {
        known.threads.insert(span.tid);
    }
}
