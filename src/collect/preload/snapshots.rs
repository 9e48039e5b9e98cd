//! When a snapshot of the job is taken, and what becomes of the stalls in it.
//!
//! The newest snapshot has every stall that goes on. An older one is kept only for stalls that
//! ended, or whose process did.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::standstills::{Activity, Standstills};
use super::tracker::Tracker;
use super::{Collector, PATIENCE, Tick};
use crate::abi::{Call, clock};
use crate::collect::snapshot::Draft;
use crate::evidence::{Ending, ProcessState, Snapshot, StackId, Stall, Times, WaitKind};
use crate::system::procfs::Stat;

const MOST_SNAPSHOTS: usize = 32;
const MOST_OTHER_PROCESSES: usize = 512;

#[derive(Default)]
pub struct Snapshots {
    pub taken: Vec<Snapshot>,
    pub standstills: Standstills,
    /// The ranks as they were when they had last been idle for half the timeout. It makes no
    /// finding, but shows `explain` a late rank that is killed as soon as another host gives up.
    pub glance: Option<Snapshot>,
    has_glanced: bool,
    pub wants_dump: bool,
    pub dump: Option<Snapshot>,
    /// No stall ends any more, and no snapshot is begun.
    pub is_frozen: bool,
    pub is_closed: bool,
    taking: Option<Taking>,
    last_taken_ns: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Stall,
    Dump,
    Standstill,
    Glance,
}

struct Taking {
    draft: Draft,
    purpose: Purpose,
    /// How many answers were missing at the last look, and for how long none has come.
    missing: usize,
    quiet: Duration,
}

impl Snapshots {
    pub fn is_taking(&self) -> bool {
        self.taking.is_some()
    }

    fn states(&mut self) -> impl Iterator<Item = &mut ProcessState> {
        let taking = self.taking.as_mut().map(|taking| &mut taking.draft.snapshot);
        self.taken.iter_mut().chain(taking).flat_map(|snapshot| &mut snapshot.processes)
    }

    pub fn set_ending(&mut self, pid: u32, ending: Ending) {
        let states =
            self.states().filter(|state| state.pid == pid && state.ending != Ending::Replaced);
        states.for_each(|state| state.ending = ending);
    }

    fn add(&mut self, mut new: Snapshot) {
        // A wait that ended while it was being read is better explained by an earlier snapshot.
        for state in &mut new.processes {
            let earlier =
                self.taken.iter().flat_map(|it| &it.processes).filter(|it| it.pid == state.pid);
            let calls: Vec<_> = earlier
                .flat_map(|it| &it.threads)
                .flat_map(|it| it.call.iter().chain(&it.callback))
                .map(|span| span.id())
                .collect();
            state.stalls.retain(|stall| !stall.has_ended || !calls.contains(&stall.wait.span.id()));
        }
        for state in self.taken.iter_mut().flat_map(|snapshot| &mut snapshot.processes) {
            let pid = state.pid;
            let is_in_new = |old: &Stall| {
                new.stalls().any(|it| it.0.pid == pid && it.1.wait.id() == old.wait.id())
            };
            state.stalls.retain(|old| !is_in_new(old));
        }
        self.taken.push(new);
        self.taken.retain(|snapshot| snapshot.stalls().next().is_some());
        self.fold_repeats();
    }

    /// A long step of a training loop comes round again and again.
    fn fold_repeats(&mut self) {
        let is_over = |snapshot: &Snapshot| snapshot.stalls().all(|(_, stall)| stall.has_ended);
        let longest = |snapshot: &Snapshot| snapshot.stalls().map(|it| it.1.wait.span.time).max();
        let mut kept: Vec<Snapshot> = Vec::new();
        for mut snapshot in self.taken.drain(..) {
            let twin = kept
                .iter_mut()
                .find(|it| is_over(it) && is_over(&snapshot) && places(it) == places(&snapshot));
            let Some(twin) = twin else {
                kept.push(snapshot);
                continue;
            };
            if longest(&snapshot) > longest(twin) {
                std::mem::swap(twin, &mut snapshot);
            }
            twin.repeats.add(snapshot.repeats);
            twin.repeats.add(Times::once(longest(&snapshot).unwrap_or_default()));
        }
        // What is lost here is a warning about a stall that ended.
        while kept.len() > MOST_SNAPSHOTS
            && let Some(oldest) = kept.iter().position(is_over)
        {
            kept.remove(oldest);
        }
        self.taken = kept;
    }
}

fn places(snapshot: &Snapshot) -> Vec<(u32, WaitKind, Call, Option<StackId>)> {
    let place = |(state, Stall { wait, .. }): (&ProcessState, &Stall)| {
        (state.pid, wait.kind, wait.span.call, wait.span.stack)
    };
    let mut places: Vec<_> = snapshot.stalls().map(place).collect();
    places.sort();
    places
}

impl Collector {
    /// Says whether a stall has begun, changed or ended.
    pub(super) fn tick_snapshots(&mut self, tick: Tick) -> bool {
        let has_changed = self.follow_stalls() | self.follow_standstill(tick);
        if self.snapshots.taking.is_none() && !self.snapshots.is_frozen && !self.snapshots.is_closed
        {
            if std::mem::take(&mut self.snapshots.wants_dump) {
                self.begin_snapshot(tick.now_ns, Purpose::Dump);
            } else if self.is_snapshot_due(tick.now_ns) {
                self.begin_snapshot(tick.now_ns, Purpose::Stall);
            } else if self.snapshots.standstills.begin(self.settings) {
                self.begin_snapshot(tick.now_ns, Purpose::Standstill);
            } else if self.is_glance_due() {
                self.begin_snapshot(tick.now_ns, Purpose::Glance);
            }
        }
        self.finish_snapshot(tick) | self.note_lost_callbacks() | has_changed
    }

    fn follow_standstill(&mut self, tick: Tick) -> bool {
        if self.snapshots.is_frozen || self.snapshots.is_closed {
            return false;
        }
        let running = || self.trackers.iter().filter(|tracker| tracker.is_running());
        let mut waits = running().flat_map(|tracker| &tracker.waits);
        let is_excused = waits.any(|wait| wait.span.call.role().is_startup())
            || (running().next().is_some() && running().all(Tracker::is_stopped));
        let has_worked = self.trackers.iter_mut().fold(false, |any, it| it.has_worked() | any);
        self.snapshots.standstills.tick(tick, Activity { has_worked, is_excused })
    }

    fn is_glance_due(&mut self) -> bool {
        let is_idle = self.snapshots.standstills.idle() >= self.settings.limits.hang / 2;
        let is_due =
            is_idle && self.trackers.iter().any(|it| it.uses_nccl() || it.process.rank.is_some());
        !std::mem::replace(&mut self.snapshots.has_glanced, is_due) && is_due
    }

    fn follow_stalls(&mut self) -> bool {
        let (mut has_changed, is_frozen) = (false, self.snapshots.is_frozen);
        for state in self.snapshots.states().filter(|state| state.ending == Ending::Running) {
            let Some(tracker) = self.trackers.iter().find(|it| it.is_pictured_in(state)) else {
                continue;
            };
            for stall in state.stalls.iter_mut().filter(|stall| !stall.has_ended && !is_frozen) {
                match tracker.waits.iter().find(|wait| wait.id() == stall.wait.id()) {
                    Some(wait) => stall.wait.span.time = wait.span.time.max(stall.wait.span.time),
                    None => (stall.has_ended, has_changed) = (true, true),
                }
            }
            state.ending = tracker.process.ending;
            has_changed |= state.ending != Ending::Running && !state.stalls.is_empty();
        }
        has_changed
    }

    fn is_snapshot_due(&self, now_ns: u64) -> bool {
        let (hang, last_ns) = (self.settings.limits.hang, self.snapshots.last_taken_ns);
        let is_due = |tracker: &Tracker| {
            let newest = self.snapshots.taken.iter().flat_map(|snapshot| &snapshot.processes);
            let pictured: Vec<_> = newest.filter(|state| tracker.is_pictured_in(state)).collect();
            let is_known =
                |id| pictured.iter().flat_map(|it| &it.stalls).any(|it| it.wait.id() == id);
            // Work that was moving may have come to a stop since, and the cause is then another.
            let has_changed = || {
                let streams = pictured.last().into_iter().flat_map(|state| &state.work.streams);
                streams.into_iter().any(|stream| {
                    let stalled = tracker.streams.stalled(stream.id, now_ns);
                    let has_moved = stalled < clock::between(last_ns, now_ns);
                    (has_moved || stream.lateness() < hang)
                        && tracker.lateness(stream.id, now_ns) >= hang
                })
            };
            let mut overdue = tracker.overdue().peekable();
            overdue.peek().is_some()
                && !tracker.has_ripening_callback()
                && (overdue.any(|wait| !is_known(wait.id())) || has_changed())
        };
        self.trackers.iter().any(is_due)
    }

    fn begin_snapshot(&mut self, now_ns: u64, purpose: Purpose) {
        let mut draft = Draft::default();
        for tracker in self.trackers.iter_mut().filter(|tracker| tracker.is_running()) {
            let (state, known) = tracker.describe(now_ns, &self.helpers);
            draft.add(state, known, &self.helpers);
        }
        self.family.scan(&self.helpers);
        let recorded: Vec<_> = draft.snapshot.processes.iter().map(|state| state.pid).collect();
        for pid in
            self.family.pids().filter(|pid| !recorded.contains(pid)).take(MOST_OTHER_PROCESSES)
        {
            if let Some(stat) = Stat::of(pid).filter(|stat| stat.is_alive) {
                let state = ProcessState {
                    pid,
                    parent: Some(stat.parent),
                    now_ns,
                    ..ProcessState::default()
                };
                draft.add(state, Vec::new(), &self.helpers);
            }
        }
        self.snapshots.taking =
            Some(Taking { draft, purpose, missing: usize::MAX, quiet: Duration::ZERO });
        if purpose == Purpose::Stall {
            self.snapshots.last_taken_ns = now_ns;
        }
    }

    fn finish_snapshot(&mut self, tick: Tick) -> bool {
        let is_ready = |taking: &mut Taking| {
            let missing =
                taking.draft.poll() + self.trackers.iter().filter(|it| it.is_asking()).count();
            let waited = if tick.was_suspended {
                Duration::ZERO
            } else {
                clock::between(tick.last_ns, tick.now_ns)
            };
            taking.quiet =
                if missing < taking.missing { Duration::ZERO } else { taking.quiet + waited };
            taking.missing = missing.min(taking.missing);
            missing == 0 || taking.quiet >= PATIENCE + taking.draft.allowance()
        };
        let Some(Taking { draft, purpose, .. }) = self.snapshots.taking.take_if(is_ready) else {
            return false;
        };
        let mut snapshot = draft.finish(|state, survey| {
            let Some(tracker) = self.trackers.iter_mut().find(|it| it.is_pictured_in(state)) else {
                return Vec::new();
            };
            let is_recorded =
                |records: &[String]| records.iter().any(|name| name.contains(&self.record.token));
            if survey.is_some_and(|survey| survey.is_readable && !is_recorded(&survey.records)) {
                // It has become another program, which leaves its area as it was.
                tracker.was_replaced = true;
                *state = ProcessState {
                    pid: state.pid,
                    parent: state.parent,
                    ..ProcessState::default()
                };
            }
            tracker.complete(state)
        });
        let trackers = self.trackers.iter_mut().filter(|it| !it.is_running() && it.uses_nccl());
        let ended: Vec<_> = trackers.map(Tracker::evidence).collect();
        for process in self.archive.processes().chain(&ended).filter(|it| it.nccl.is_in_use()) {
            if purpose == Purpose::Stall
                && snapshot.processes.iter().all(|it| it.pid != process.pid)
            {
                snapshot.processes.push(process.last_state());
            }
        }
        match purpose {
            Purpose::Glance => {
                snapshot.processes.iter_mut().for_each(|state| state.stalls.clear());
                self.snapshots.glance = Some(snapshot);
            }
            Purpose::Dump => self.snapshots.dump = Some(snapshot),
            Purpose::Stall => self.snapshots.add(snapshot),
            Purpose::Standstill => {
                let is_unsure = self.family.has_unseen_member()
                    || self.record.header().dropped_processes.load(Relaxed) > 0;
                return self.snapshots.standstills.add(snapshot, self.settings, is_unsure);
            }
        }
        purpose == Purpose::Stall
    }

    /// A callback that has not run by the end of its process never will, however short the time.
    fn note_lost_callbacks(&mut self) -> bool {
        let mut any = false;
        for tracker in self.trackers.iter_mut().filter(|tracker| !tracker.is_asking()) {
            let known = || self.snapshots.taken.iter().flat_map(Snapshot::stalls);
            if let Some(state) = tracker.take_lost_callback()
                && !known()
                    .any(|it| it.0.pid == state.pid && it.1.wait.kind == WaitKind::LostCallback)
            {
                self.snapshots.add(Snapshot { processes: vec![state], ..Snapshot::default() });
                any = true;
            }
        }
        any
    }
}
