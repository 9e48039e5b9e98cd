//! Evidence from the record that the preloaded shim writes. Nothing here calls the driver, or waits
//! for the program.

mod archive;
mod area;
mod captures;
mod communicators;
mod counts;
mod graphs;
mod guest;
mod hangs;
mod history;
mod ledger;
mod lines;
mod liveness;
mod pauses;
mod retries;
mod sites;
mod snapshots;
mod standstills;
mod streams;
mod ticks;
mod tracker;

use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::family::Family;
use super::helpers::Helpers;
use crate::abi::clock;
use crate::evidence::{Ending, Job, Limits, Marks, Snapshot};
use archive::Archive;
use area::Record;
pub(super) use guest::Guest;
use snapshots::Snapshots;
use tracker::Tracker;

const TICK: Duration = Duration::from_millis(10);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// A longer gap between two ticks means that the whole job was frozen.
const LONGEST_TICK: Duration = Duration::from_secs(1);
const LONGEST_POLL_GAP: Duration = Duration::from_secs(10);
/// How long a report waits for the helpers' next answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Settings {
    pub limits: Limits,
    pub idle_timeout: Option<Duration>,
    pub marks: Marks,
    pub keeps_timeline: bool,
    /// Whether to keep the unfinished work of a process that dies, for its GPU dump.
    pub keeps_last_work: bool,
    /// When the warm-up ends.
    pub warm_ns: u64,
}

/// Queries that are further apart than this are no polling loop.
fn poll_gap(limits: Limits) -> Duration {
    LONGEST_POLL_GAP.min(limits.hang / 2)
}

#[derive(Clone, Copy)]
struct Tick {
    last_ns: u64,
    now_ns: u64,
    was_suspended: bool,
}

pub struct Collector {
    settings: Settings,
    record: Rc<Record>,
    helpers: Helpers,
    family: Family,
    calibration: ticks::Calibration,
    /// The processes that run, or whose last incidents are not yet complete.
    trackers: Vec<Tracker>,
    archive: Archive,
    snapshots: Snapshots,
    pub started_ns: u64,
    last_tick_ns: u64,
    has_lost_rank: bool,
}

impl Collector {
    /// Tells `command` where to record.
    pub fn new(command: &mut Command, settings: Settings) -> anyhow::Result<Self> {
        let record = Record::create(settings).context("cannot make the shared record")?;
        record.configure(command);
        let now_ns = clock::now_ns();
        Ok(Self {
            settings,
            record,
            helpers: Helpers::default(),
            family: Family::new(),
            calibration: ticks::Calibration::new(),
            trackers: Vec::new(),
            archive: Archive::default(),
            snapshots: Snapshots::default(),
            started_ns: now_ns,
            last_tick_ns: now_ns,
            has_lost_rank: false,
        })
    }

    /// How long to wait between ticks.
    pub fn pace(&self) -> Duration {
        (self.settings.limits.threshold / 8).clamp(SHORTEST_TICK, TICK)
    }

    /// Makes each process wait for its lines to be looked up, before it ends or unloads a library.
    pub fn insist_on_lines(&self) {
        self.record.header().awaits_lookups.store(1, Relaxed);
    }

    /// Leaves a child of this process out of the job.
    pub fn disown(&mut self, pid: u32) {
        self.family.disown(pid);
    }

    pub fn helper_pids(&self) -> Vec<u32> {
        self.helpers.pids()
    }

    /// Looks at every process. `has_resumed` is whether the job was continued after a stop. Says
    /// whether a stall has begun, changed or ended.
    pub fn tick(&mut self, has_resumed: bool) -> bool {
        let now_ns = clock::now_ns();
        let last_ns = std::mem::replace(&mut self.last_tick_ns, now_ns);
        let was_suspended = has_resumed || clock::between(last_ns, now_ns) > LONGEST_TICK;
        let tick = Tick { last_ns, now_ns, was_suspended };
        self.record.header().heartbeat_ns.store(now_ns, Relaxed);
        if let Some(scale) = self.calibration.scale() {
            self.record.header().tick_scale.store(scale, Relaxed);
        }

        for (pid, area) in self.record.new_areas() {
            tracing::debug!(pid, "a process has called CUDA");
            let earlier = self.trackers.iter_mut().filter(|earlier| earlier.process.pid == pid);
            earlier.for_each(|earlier| earlier.was_replaced = true);
            self.trackers.push(Tracker::new(pid, area, self.settings, now_ns));
        }
        self.trackers.iter_mut().for_each(|tracker| tracker.tick(tick, &self.helpers));
        self.note_first_to_end();
        let is_recorded = |pid| self.record.has_area_for(pid);
        self.family.tick(&self.helpers, !self.snapshots.is_closed, is_recorded);
        self.helpers.tend();
        let has_changed = self.tick_snapshots(tick);

        let is_done = |tracker: &mut Tracker| tracker.is_done() && !self.snapshots.is_taking();
        self.trackers.extract_if(.., is_done).for_each(|it| self.archive.add(it.into_process()));
        has_changed
    }

    /// A launcher ends all ranks once one has ended, so only the first has ended of itself.
    fn note_first_to_end(&mut self) {
        let is_rank = |it: &&mut Tracker| !it.is_running() && it.uses_nccl();
        let mut ended: Vec<_> = self.trackers.iter_mut().filter(is_rank).collect();
        if !ended.is_empty() && !std::mem::replace(&mut self.has_lost_rank, true) {
            let is_first = ended.len() == 1 && !self.snapshots.standstills.is_ending();
            ended[0].communicators.ended_first = is_first;
        }
    }

    /// Begins to take a snapshot for [`Self::take_dump`].
    pub fn request_dump(&mut self) {
        self.snapshots.wants_dump = true;
    }

    pub fn take_dump(&mut self) -> Option<Snapshot> {
        self.snapshots.dump.take()
    }

    /// Call it before killing the job: a wait that the kill ends did not end by itself.
    pub fn freeze(&mut self) {
        self.snapshots.is_frozen = true;
        self.expect_end();
    }

    /// Call it when the job is told to end. It then keeps its standstill, however it exits.
    pub fn expect_end(&mut self) {
        self.snapshots.standstills.expect_end();
    }

    /// Completes the evidence, once the program has ended or been given up on.
    pub fn finish(&mut self, program: u32, ending: Ending) {
        self.tick(false);
        self.snapshots.is_closed = true;
        self.trackers.iter_mut().for_each(|tracker| tracker.stop(&self.helpers));
        let began = Instant::now();
        let is_busy = |this: &Self| {
            this.snapshots.is_taking()
                || !this.family.is_idle()
                || this.trackers.iter().any(Tracker::is_asking)
        };
        while is_busy(self) && began.elapsed() < 2 * PATIENCE {
            thread::sleep(SHORTEST_TICK);
            self.tick(false);
        }
        self.trackers.drain(..).for_each(|tracker| self.archive.add(tracker.into_process()));
        // Only its parent knows this for certain.
        self.archive.set_ending(program, ending);
        self.snapshots.set_ending(program, ending);
        self.snapshots.standstills.finish(ending);
    }

    /// The snapshots alone, which is all that a stall's finding rests on.
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        let Snapshots { taken, standstills, glance, .. } = &self.snapshots;
        taken.iter().chain(standstills.snapshots()).chain(glance)
    }

    /// All the evidence so far.
    pub fn job(&mut self) -> Job {
        let snapshots = self.snapshots().cloned().collect();
        let running = self.trackers.iter_mut().map(Tracker::evidence);
        Job {
            limits: self.settings.limits,
            id: super::job_id(),
            processes: self.archive.processes().cloned().chain(running).collect(),
            snapshots,
            dumps: Vec::new(),
            omitted: self.archive.omitted.clone(),
            unseen: self.family.unseen.clone(),
            dropped_processes: self.record.header().dropped_processes.load(Relaxed),
        }
    }
}
