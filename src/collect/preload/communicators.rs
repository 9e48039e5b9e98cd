//! A process's communicators, and its place in the sequence of each.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use super::area::Area;
use super::graphs::Graphs;
use crate::abi::Call;
use crate::abi::rank::is_nccl_kernel;
use crate::abi::record::{CallEvent, EventKind, Flags, OpRef, RING};
use crate::evidence::{
    BLOCK, Collective, Communicator, Entry, Lane, Nccl, OpId, StackId, Terms, Wait, digest,
};

const MOST_COMMUNICATORS: usize = 4096;
/// More than fit in the launch queues of a few streams.
const MOST_RECENT: usize = 8192;
/// A snapshot has this many of the oldest unfinished entries of each communicator.
const MOST_UNFINISHED: usize = 256;
const MOST_GROUPED: usize = 1 << 16;
const NO_COLOUR: u64 = u32::MAX as u64;
/// Reductions from here on are handles that differ between ranks.
const CUSTOM_REDUCTION: u8 = 5;

#[derive(Default)]
pub struct Communicators {
    pub ended_first: bool,
    all: Vec<Member>,
    by_handle: HashMap<u64, usize>,
    /// By thread: the calls of its open group, and the communicator that it began to make last.
    groups: HashMap<u32, Vec<CallEvent>>,
    making: HashMap<u32, usize>,
    recent: VecDeque<Recent>,
    sites: HashSet<StackId>,
    has_heard: bool,
    has_captured: bool,
    has_lost_count: bool,
    has_too_many: bool,
}

struct Member {
    communicator: Communicator,
    /// The collectives that do not fill a block yet.
    open: Vec<Collective>,
}

struct Recent {
    entry: Entry,
    /// The thread and the start of the call that set it going.
    call: (u32, u64),
    /// Its graph launch, or else the last operation before it on each stream that it may go to.
    streams: Vec<OpRef>,
    is_in_graph: bool,
}

impl Communicators {
    pub fn is_in_use(&self) -> bool {
        !self.all.is_empty()
    }

    /// Call it when events were dropped. Those of graphs go first, and NCCL's own last.
    pub fn on_loss(&mut self, may_be_nccl: bool) {
        self.has_lost_count |= may_be_nccl || self.has_captured;
    }

    /// Gives the event's site, if that is new.
    pub fn hear(&mut self, event: &CallEvent, graphs: &mut Graphs) -> Option<StackId> {
        let call = Call::from_number(event.call)?;
        self.has_heard = true;
        match event.kind {
            EventKind::NCCL_CREATED => self.created(call, event),
            EventKind::NCCL_MEMBER => self.described(event),
            EventKind::NCCL_FAILED => self.failed(call, event),
            _ if call == Call::GraphLaunch => {
                let transfers = graphs.transfers(event.object);
                transfers.iter().for_each(|it| self.transfer(it, event, vec![event.op]));
                return None;
            }
            _ if call == Call::NcclGroupEnd => self.end_group(event),
            _ if call.transfer().is_none() => self.manage(call, event),
            _ if event.flags.has(Flags::CAPTURED) => {
                self.has_captured = true;
                graphs.add_transfer(event);
            }
            _ if event.flags.has(Flags::GROUPED) => {
                let group = self.groups.entry(event.tid).or_default();
                self.has_lost_count |= group.len() >= MOST_GROUPED;
                group.extend((group.len() < MOST_GROUPED).then_some(event));
            }
            _ => self.transfer(event, event, vec![event.op]),
        }
        (event.site != 0 && self.sites.insert(event.site)).then_some(event.site)
    }

    /// NCCL launches a group's work for each communicator on one of the streams that were given.
    fn end_group(&mut self, end: &CallEvent) {
        let group = self.groups.remove(&end.tid).unwrap_or_default();
        let mut streams = HashMap::<u64, Vec<OpRef>>::new();
        for event in &group {
            let known = streams.entry(event.object).or_default();
            known.retain(|op| op.slot() != event.op.slot());
            known.push(event.op);
        }
        group.iter().for_each(|event| self.transfer(event, end, streams[&event.object].clone()));
        // A creation or a split in the group waits for the other ranks here.
        let grouped = self.recent.iter_mut().rev().take(MOST_UNFINISHED);
        grouped.filter(|it| it.call == (end.tid, 0)).for_each(|it| it.call.1 = end.began_ns);
    }

    /// Counts a transfer that the call `by` sets going.
    fn transfer(&mut self, event: &CallEvent, by: &CallEvent, streams: Vec<OpRef>) {
        let (Some(call), Some(&index)) =
            (Call::from_number(event.call), self.by_handle.get(&event.object))
        else {
            return;
        };
        let Member { communicator, open } = &mut self.all[index];
        let [data_type, reduction, ..] = event.name.to_le_bytes();
        let terms = Terms {
            call: if call == Call::NcclBcast { Call::NcclBroadcast } else { call },
            count: event.extra,
            data_type,
            reduction: reduction.min(CUSTOM_REDUCTION),
            root: event.code,
        };
        let (own, peer, stack) =
            (communicator.rank, event.code, (event.site != 0).then_some(event.site));
        communicator.tid = by.tid;
        let (lane, position) = match call {
            // NCCL passes over an empty collective, and a rank needs nobody to reach itself.
            _ if communicator.size < 2 => return,
            Call::NcclSend | Call::NcclRecv if peer == own || peer >= communicator.size => return,
            Call::NcclSend | Call::NcclRecv => {
                let is_receive = call == Call::NcclRecv;
                let count = &mut communicator.peers.entry(peer.to_string()).or_default()
                    [usize::from(is_receive)];
                *count += 1;
                (if is_receive { Lane::Pair(peer, own) } else { Lane::Pair(own, peer) }, *count - 1)
            }
            _ if terms.count == 0 => return,
            _ => {
                let position = communicator.collectives.length + open.len() as u64;
                open.push((terms, stack));
                if open.len() == BLOCK {
                    communicator.collectives.push(open);
                    open.clear();
                }
                (Lane::Collective, position)
            }
        };
        let entry =
            Entry { communicator: index, lane, position, terms, stack, op: None, tid: None };
        let is_in_graph = by.call == Call::GraphLaunch.number();
        self.remember(Recent { entry, call: (by.tid, by.began_ns), streams, is_in_graph });
    }

    fn remember(&mut self, recent: Recent) {
        if self.recent.len() >= MOST_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(recent);
    }

    /// Follows a call that makes or ends a communicator.
    fn manage(&mut self, call: Call, event: &CallEvent) {
        self.making.remove(&event.tid);
        let known = self.by_handle.get(&event.object).copied();
        let (index, lane, position) = match (call, known) {
            (Call::NcclCommFinalize | Call::NcclCommDestroy | Call::NcclCommAbort, _) => {
                return known.into_iter().for_each(|it| self.all[it].communicator.is_closed = true);
            }
            (Call::NcclCommShrink, Some(parent)) => {
                let id = digest([self.all[parent].communicator.id, event.extra]);
                // The same ranks may leave the same parent again.
                let mut ids = std::iter::successors(Some(id), |&id| Some(digest([id])));
                let id = ids.find(|&id| self.all.iter().all(|it| it.communicator.id != id));
                self.add(id.unwrap_or_default(), 0, 0, event.tid);
                return;
            }
            (Call::NcclCommSplit, Some(parent)) => {
                let Communicator { id, splits, .. } = self.all[parent].communicator;
                self.all[parent].communicator.splits += 1;
                if event.extra != NO_COLOUR {
                    self.add(digest([id, splits, event.extra]), 0, 0, event.tid);
                }
                (parent, Lane::Split, splits)
            }
            (Call::NcclCommSplit | Call::NcclCommShrink | Call::NcclCommInitAll, _) => return,
            _ => match self.add(digest([event.extra]), event.code, event.name, event.tid) {
                Some(index) => (index, Lane::Creation, 0),
                None => return,
            },
        };
        let terms = Terms { call, count: 0, data_type: 0, reduction: 0, root: 0 };
        let stack = (event.site != 0).then_some(event.site);
        let entry =
            Entry { communicator: index, lane, position, terms, stack, op: None, tid: None };
        let call = (event.tid, if event.flags.has(Flags::GROUPED) { 0 } else { event.began_ns });
        self.remember(Recent { entry, call, streams: Vec::new(), is_in_graph: false });
    }

    /// A size of zero is one that is not known yet.
    fn add(&mut self, id: u64, rank: u32, size: u32, tid: u32) -> Option<usize> {
        self.has_too_many |= self.all.len() >= MOST_COMMUNICATORS;
        let index = (!self.has_too_many).then_some(self.all.len())?;
        let communicator = Communicator { id, rank, size, tid, ..Communicator::default() };
        self.all.push(Member { communicator, open: Vec::new() });
        self.making.insert(tid, index);
        Some(index)
    }

    fn created(&mut self, call: Call, event: &CallEvent) {
        if call == Call::NcclCommInitAll {
            self.add(digest([event.extra]), event.code, event.name, event.tid);
        }
        // The handle may have been that of a communicator which is gone.
        self.by_handle.remove(&event.object);
        if let Some(index) = self.making.remove(&event.tid).filter(|_| event.object != 0) {
            self.bind(index, event.object);
        }
    }

    fn bind(&mut self, index: usize, handle: u64) {
        self.all[index].communicator.handle = handle;
        self.by_handle.insert(handle, index);
    }

    /// A split that does not block gives its handle later. It is known again only if no other is due.
    fn described(&mut self, event: &CallEvent) {
        let is_live = |&index: &usize| !self.all[index].communicator.is_closed;
        let is_due = |index: &usize| {
            is_live(index)
                && self.all[*index].communicator.size == 0
                && self.all[*index].communicator.handle == 0
        };
        let due: Vec<_> = (0..self.all.len()).filter(is_due).collect();
        let known = self.by_handle.get(&event.object).copied().filter(is_live);
        self.by_handle.remove(&event.object);
        let only_due = due.first().copied().filter(|_| due.len() == 1 && !self.has_too_many);
        if let Some(index) = known.or(only_due) {
            self.bind(index, event.object);
            let communicator = &mut self.all[index].communicator;
            (communicator.rank, communicator.size) = (event.code, event.name);
        }
    }

    fn failed(&mut self, call: Call, event: &CallEvent) {
        let is_own = |it: &&Recent| it.call == (event.tid, event.began_ns);
        let entries = self.recent.iter().rev().take(MOST_UNFINISHED).filter(is_own);
        let named =
            self.by_handle.get(&event.object).copied().filter(|_| call.transfer().is_some());
        for index in entries.map(|it| it.entry.communicator).chain(named) {
            self.all[index].communicator.is_miscounted = true;
        }
        if let Some(index) = self.making.remove(&event.tid) {
            self.all[index].communicator.is_closed = true;
        }
    }

    /// All but the unfinished entries.
    pub fn evidence(&self, area: &Area, graphs: &Graphs) -> Nccl {
        let complete = |Member { communicator, open }: &Member| {
            let mut communicator = communicator.clone();
            communicator.collectives.push(open);
            communicator.is_in_graph = graphs.holds(communicator.handle);
            communicator.is_miscounted |= self.has_lost_count;
            communicator
        };
        let mut communicators: Vec<_> = self.all.iter().map(complete).collect();
        for recent in self.recent.iter().rev().filter(|it| it.entry.terms.call.needs_all_ranks()) {
            let communicator = &mut communicators[recent.entry.communicator];
            // An abort ends the kernels, whoever has entered them.
            if communicator.settled == 0
                && !communicator.is_closed
                && recent.op(area).is_some_and(|op| has_finished(area, op))
            {
                communicator.settled = recent.entry.position + 1;
            }
        }
        let is_unseen = !self.has_heard && area.has_nccl_kernels.load(Relaxed) != 0;
        let (is_partial, ended_first) = (self.has_too_many, self.ended_first);
        Nccl { communicators, unfinished: Vec::new(), is_unseen, is_partial, ended_first }
    }

    pub fn unfinished(&self, area: &Area, waits: &[Wait]) -> Vec<Entry> {
        let mut counts = vec![0; self.all.len()];
        let entry = |recent: &Recent| {
            let tid =
                waits.iter().any(|wait| wait.span.id() == recent.call).then_some(recent.call.0);
            let count = &mut counts[recent.entry.communicator];
            let op = (*count < MOST_UNFINISHED).then(|| recent.op(area)).flatten();
            let op = op.filter(|&op| !has_finished(area, op));
            *count += usize::from(op.is_some());
            (op.is_some() || tid.is_some()).then(|| Entry { op, tid, ..recent.entry.clone() })
        };
        self.recent.iter().filter_map(entry).collect()
    }
}

pub fn has_finished(area: &Area, op: OpId) -> bool {
    let slot = op.stream as usize;
    slot >= area.streams.slots.len() || area.streams.completed(slot) >= op.position
}

impl Recent {
    /// Its graph launch, or the first of NCCL's kernels that was launched on its stream after it.
    fn op(&self, area: &Area) -> Option<OpId> {
        let all = &area.streams;
        let find = |after: &OpRef| {
            let (slot, after) = (after.slot()?, after.position());
            let last = all.slots[slot].queued().0;
            let id = |position| OpId { stream: slot as u32, position };
            if self.is_in_graph {
                return Some((0, id(after)));
            }
            let positions = (after + 1..=last).take_while(|_| last - after < RING);
            positions.map_while(|position| Some((position, all.read(slot, position)?))).find_map(
                |(position, op)| {
                    let is_nccl =
                        || area.text(op.name).is_some_and(|name| is_nccl_kernel(name.as_bytes()));
                    (op.queued_ns >= self.call.1 && is_nccl())
                        .then_some((op.queued_ns, id(position)))
                },
            )
        };
        self.streams.iter().filter_map(find).min().map(|found| found.1)
    }
}
