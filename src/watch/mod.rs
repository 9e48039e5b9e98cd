//! Watching the user's program from outside. Nothing here calls the driver, or waits for the program.

mod area;
mod callbacks;
pub mod captures;
mod history;
mod ledger;
pub mod observed;
mod pauses;
mod stacks;
mod standstill;
mod tally;
mod ticks;
mod tracker;

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::abi::clock;
use crate::launch::{libraries, program::Program, relay::Relay};
use crate::system::simulation::Simulation;
use area::Record;
use observed::{Fate, Log, Snapshot};
use stacks::Stacks;
use tracker::Tracker;

const TICK: Duration = Duration::from_millis(10);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// A longer gap between two ticks means that the whole job was frozen.
const LONGEST_TICK: Duration = Duration::from_secs(1);
const LONGEST_POLL_GAP: Duration = Duration::from_secs(10);
/// How long a report waits for stacks, and for killed processes to go.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// The ended processes before this many keep their totals and findings, but not their last calls.
const MOST_TIMELINES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub threshold: Duration,
    pub hang: Duration,
    pub init: Duration,
}

impl Limits {
    /// Queries that are further apart than this are no polling loop.
    fn poll_gap(self) -> Duration {
        LONGEST_POLL_GAP.min(self.hang / 2)
    }
}

#[derive(Clone, Copy)]
pub struct Tick {
    last_ns: u64,
    now_ns: u64,
    was_suspended: bool,
}

pub struct Watcher {
    limits: Limits,
    record: Arc<Record>,
    stacks: Stacks,
    calibration: ticks::Calibration,
    /// Those that run, or whose last incidents have yet to be judged.
    trackers: Vec<Tracker>,
    ended: Vec<Log>,
    pub started_ns: u64,
    last_tick_ns: u64,
}

impl Watcher {
    /// Prepares `command` to be watched.
    pub fn new(
        command: &mut Command,
        limits: Limits,
        simulation: Option<&Simulation>,
    ) -> anyhow::Result<Self> {
        libraries::configure(command, simulation)?;
        let record = Record::create(limits).context("cannot make the shared record")?;
        record.configure(command);
        let stacks = Stacks::start().context("cannot start a thread")?;
        let (trackers, ended, now_ns) = (Vec::new(), Vec::new(), clock::now_ns());
        Ok(Self {
            calibration: ticks::Calibration::new(),
            limits,
            record,
            stacks,
            trackers,
            ended,
            started_ns: now_ns,
            last_tick_ns: now_ns,
        })
    }

    /// Waits for the next tick and looks at every process. Says whether the dump signal came.
    pub fn tick(&mut self, program: &mut Program, relay: &mut Relay) -> bool {
        let news =
            relay.attend(program.pid, (self.limits.threshold / 8).clamp(SHORTEST_TICK, TICK));
        program.reap();
        let now_ns = clock::now_ns();
        let last_ns = std::mem::replace(&mut self.last_tick_ns, now_ns);
        let was_suspended = news.resumed || clock::between(last_ns, now_ns) > LONGEST_TICK;
        self.record.header().heartbeat_ns.store(now_ns, Relaxed);
        if let Some(scale) = self.calibration.scale() {
            self.record.header().tick_scale.store(scale, Relaxed);
        }

        for (pid, area) in self.record.new_areas() {
            tracing::debug!(pid, "a process has called CUDA");
            let tracker = Tracker::new(pid, area, self.limits, &self.stacks);
            // A process that has become another program has left its first area.
            for earlier in self.trackers.iter_mut().filter(|earlier| earlier.log.pid == pid) {
                earlier.end(Fate::Exited, &self.stacks);
            }
            self.trackers.push(tracker);
        }
        for tracker in &mut self.trackers {
            tracker.tick(Tick { last_ns, now_ns, was_suspended }, &self.stacks);
        }
        let is_done =
            |tracker: &mut Tracker| tracker.live.is_none() && tracker.history.is_settled();
        for tracker in self.trackers.extract_if(.., is_done) {
            self.ended.push(tracker.log);
            if let Some(old) = self.ended.iter_mut().rev().nth(MOST_TIMELINES) {
                (old.last_calls, old.slow_calls) = Default::default();
            }
        }
        news.dump
    }

    /// Ends the program's whole tree, and returns the processes that would not go.
    pub fn kill(&mut self, program: &mut Program, relay: &mut Relay) -> Vec<u32> {
        let began = Instant::now();
        loop {
            let left = program.kill_tree();
            self.tick(program, relay);
            if left.is_empty() || began.elapsed() >= PATIENCE {
                return left;
            }
        }
    }

    /// Judges all that is left, once the program has ended or been given up on.
    pub fn finish(&mut self, program: &Program) {
        // The areas of processes that run on must stay as they are, until this one exits.
        let live = self.trackers.iter().filter_map(|tracker| tracker.live.as_ref());
        live.for_each(|live| std::mem::forget(live.area.clone()));
        self.trackers.iter_mut().for_each(|tracker| tracker.end(Fate::Running, &self.stacks));
        let began = Instant::now();
        while !self.stacks.is_idle() && began.elapsed() < PATIENCE {
            thread::sleep(SHORTEST_TICK);
        }
        for mut tracker in self.trackers.drain(..) {
            tracker.history.settle(u64::MAX, &[], &mut tracker.log);
            self.ended.push(tracker.log);
        }
        let fate = |status: ExitStatus| {
            if status.signal().is_some() { Fate::Killed } else { Fate::Exited }
        };
        if let Some(log) = self.ended.iter_mut().rfind(|log| log.pid == program.pid) {
            log.fate = program.status.map_or(Fate::Killed, fate);
        }
    }

    /// Every process that has called CUDA. The totals are as of the last [`Self::count`].
    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        self.ended.iter().chain(self.current_logs())
    }

    pub fn current_logs(&self) -> impl Iterator<Item = &Log> {
        self.trackers.iter().map(|tracker| &tracker.log)
    }

    pub fn count(&mut self) {
        self.trackers.iter_mut().for_each(Tracker::count);
    }

    pub fn dropped_processes(&self) -> u64 {
        self.record.header().dropped_processes.load(Relaxed)
    }

    /// Begins to take the picture of each running process.
    pub fn snapshots(&self) -> Vec<(u32, Snapshot)> {
        let take = |Tracker { log, live, history }: &Tracker| {
            Some((log.pid, live.as_ref()?.snapshot(history, log, &self.stacks)))
        };
        self.trackers.iter().filter_map(take).collect()
    }
}
