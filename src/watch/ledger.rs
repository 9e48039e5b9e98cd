//! The lives of a process's allocations and contexts, to explain a free that fails.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::observed::{Act, Churn, Pointer, Times};
use crate::abi::Call;
use crate::abi::Code;

/// Freed pointers are remembered in two generations of this many.
const GENERATION: usize = 1 << 12;
const MOST_LIVE: usize = 1 << 20;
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
    freed: [HashMap<u64, Act>; 2],
    /// Whether a pointer that is not known may only have been forgotten.
    has_forgotten: bool,
    /// By device.
    primaries: BTreeMap<u64, Primary>,
    /// The device of each other context.
    devices: BTreeMap<u64, u64>,
    teardowns: VecDeque<(u64, Arc<Act>)>,
}

impl Ledger {
    pub fn allocated(&mut self, act: &Act) {
        let (call, note) = (act.call, &act.note);
        if self.live.len() >= MOST_LIVE {
            self.live.pop_first();
            self.has_forgotten = true;
        }
        let allocation =
            Allocation { call, bytes: note.extra, context: note.context, at_ns: note.ended_ns };
        self.live.insert(note.object, allocation);
    }

    pub fn freed(&mut self, act: &Act) {
        let pointer = act.note.object;
        // Another thread may have been given the address again before this free was noted.
        if self.live.get(&pointer).is_some_and(|live| live.at_ns <= act.note.began_ns) {
            self.live.remove(&pointer);
        }
        if self.freed[0].len() >= GENERATION {
            self.freed.swap(0, 1);
            self.has_forgotten |= !self.freed[0].is_empty();
            self.freed[0].clear();
        }
        self.freed[0].insert(pointer, act.clone());
    }

    /// Follows a call that succeeded in creating, retaining, releasing or destroying a context.
    pub fn context_call(&mut self, act: &Act, churn: &mut BTreeMap<u64, Churn>) {
        let (object, device) = (act.note.object, act.note.extra);
        let ended = match act.call {
            Call::CtxCreate => {
                self.devices.insert(object, device);
                return count_creation(churn, act);
            }
            Call::CtxDestroy | Call::CtxDetach => {
                self.devices.remove(&object).map(|device| (object, device))
            }
            call => {
                let primary = self.primaries.entry(device).or_default();
                if call == Call::DevicePrimaryCtxRetain {
                    (primary.context, primary.retains) = (object, primary.retains + 1);
                    if !std::mem::replace(&mut primary.is_up, true) && act.time >= REAL_WORK {
                        count_creation(churn, act);
                    }
                    return;
                }
                primary.retains =
                    primary.retains.saturating_sub((call == Call::DevicePrimaryCtxRelease).into());
                let was_last = primary.retains == 0 && act.time >= REAL_WORK;
                let ends = primary.is_up && (was_last || call == Call::DevicePrimaryCtxReset);
                primary.is_up &= !ends;
                ends.then_some((primary.context, device))
            }
        };
        let Some((context, device)) = ended else { return };
        churn.entry(device).and_modify(|churn| churn.destroying += act.time);
        if self.teardowns.len() >= MOST_TEARDOWNS {
            self.teardowns.pop_front();
        }
        self.teardowns.push_back((context, Arc::new(act.clone())));
    }

    /// What became of the pointer that `free` failed on. `is_whole` is whether no note was dropped.
    pub fn explain(&self, free: &Act, is_whole: bool) -> Pointer {
        let pointer = free.note.object;
        if !is_whole {
            return Pointer::Unknown;
        }
        if let Some(live) = self.live.get(&pointer) {
            // A pool's memory belongs to the device, and outlives a context.
            let is_pooled = matches!(live.call, Call::MemAllocAsync | Call::MemAllocFromPoolAsync);
            let owners = self.teardown(live.context, live.at_ns).filter(|_| !is_pooled);
            let current = || {
                self.teardown(free.note.context, 0)
                    .filter(|_| free.code() == Code::CONTEXT_IS_DESTROYED)
            };
            return owners
                .or_else(current)
                .map_or(Pointer::Live(live.call), Pointer::ContextDestroyed);
        }
        if let Some(first) = self.freed.iter().find_map(|freed| freed.get(&pointer)) {
            return Pointer::Freed(Box::new(first.clone()));
        }
        match self.live.range(..pointer).next_back() {
            _ if self.has_forgotten => Pointer::Unknown,
            Some((&start, live)) if pointer - start < live.bytes => Pointer::Inside { start },
            _ => Pointer::NeverAllocated,
        }
    }

    /// The first end of a context after a time. Any context will do for one that is not known.
    fn teardown(&self, context: u64, after_ns: u64) -> Option<Arc<Act>> {
        let mut later = self.teardowns.iter().filter(|(_, act)| act.note.ended_ns > after_ns);
        later.find(|(ended, _)| context == 0 || *ended == context).map(|(_, act)| act.clone())
    }
}

fn count_creation(churn: &mut BTreeMap<u64, Churn>, act: &Act) {
    let churn = churn.entry(act.note.extra).or_insert_with(|| Churn {
        example: act.clone(),
        creating: Times::default(),
        destroying: Duration::ZERO,
        threads: Default::default(),
    });
    // The first one is often a library's start-up, and not the place that repeats.
    if act.stack.is_some() && (churn.creating.count <= 1 || !churn.example.has_whole_stack()) {
        churn.example = act.clone();
    }
    churn.creating.add(Times::once(act.time));
    if churn.threads.len() < MOST_THREADS {
        churn.threads.insert(act.note.tid);
    }
}
