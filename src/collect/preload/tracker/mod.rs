//! One process of the program. On each tick, its part of the record is read and told to its history.

mod events;
mod state;
mod totals;
mod waits;

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Poll;

use super::area::Area;
use super::communicators::Communicators;
use super::counts::{self, Publisher};
use super::graphs::Graphs;
use super::lines::LineCollector;
use super::liveness::{Liveness, Running};
use super::profile::ProfileCollector;
use super::races::RaceCollector;
use super::sharing::SharedAddresses;
use super::sites::SiteResolver;
use super::{Settings, streams};
use crate::abi::record::Thread;
use crate::collect::helpers::{Helpers, Pending};
use crate::evidence::{CallId, Ending, Process, Wait};
use crate::history::Tick;
use crate::history::fact::{Callbacks, Fact, Sample};
use crate::history::process::History;
use crate::inspect::{Answer, Question};

pub struct Tracker {
    pub history: History,
    /// Whether the process has become another program, which leaves its area as it was.
    pub was_replaced: bool,
    communicators: Communicators,
    /// None in the record of another `watch`, which has the counts of collectives.
    publisher: Option<Publisher>,
    settings: Settings,
    area: Area,
    liveness: Liveness,
    graphs: Graphs,
    shared: SharedAddresses,
    sites: SiteResolver,
    lines: LineCollector,
    races: Option<RaceCollector>,
    /// None under `races`, which changes the times, and in the record of another `watch`.
    pub profile: Option<ProfileCollector>,
    /// Events that the queue had dropped at the last tick.
    dropped: u64,
    names: BTreeMap<u32, String>,
    /// The threads whose Python names have been asked for, and the answers that have not come.
    named: HashSet<u32>,
    name_answers: Vec<Pending>,
    /// The failed calls after which their threads are paused.
    paused: Vec<CallId>,
}

impl Tracker {
    pub fn new(pid: u32, area: Area, settings: Settings, now_ns: u64) -> Self {
        let liveness = Liveness::of(pid);
        let process = Process {
            pid,
            started: liveness.started.unwrap_or(0),
            rank: area.rank.load(Relaxed).checked_sub(1),
            command: area.text(area.command.load(Relaxed)).unwrap_or_default(),
            driver: area.text(area.driver.load(Relaxed)),
            ..Process::default()
        };
        Self {
            history: History::new(process, settings.limits, settings.warm_ns, now_ns),
            was_replaced: false,
            communicators: Communicators::default(),
            publisher: Some(Publisher::default()),
            races: area.has_trace().then(RaceCollector::default),
            profile: (!area.has_trace())
                .then(|| ProfileCollector::new(pid, settings.warm_ns, now_ns)),
            settings,
            area,
            liveness,
            graphs: Graphs::default(),
            shared: SharedAddresses::default(),
            sites: SiteResolver::default(),
            lines: LineCollector::new(settings.warm_ns, now_ns),
            dropped: 0,
            names: BTreeMap::new(),
            named: HashSet::new(),
            name_answers: Vec::new(),
            paused: Vec::new(),
        }
    }

    pub fn into_guest(self) -> Self {
        Self { publisher: None, races: None, profile: None, ..self }
    }

    pub fn set_ended_first(&mut self) {
        (self.communicators.ended_first, self.history.process.nccl.ended_first) = (true, true);
    }

    pub fn is_asking(&self) -> bool {
        self.sites.is_asking() || self.lines.is_asking() || !self.name_answers.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.history.is_over && !self.is_asking() && self.history.lost_callback.is_none()
    }

    pub fn tick(&mut self, tick: Tick, helpers: &Helpers) {
        if !self.history.is_over {
            let finished_calls = self.finished_calls();
            match self.liveness.check(tick, finished_calls, || self.area.exit.load(Relaxed)) {
                _ if self.was_replaced => self.end(Ending::Replaced),
                Ok(running) => {
                    if self.history.is_stopped || running.is_stopped || tick.was_suspended {
                        self.history.apply(tick.now_ns, Fact::Suspended(tick.last_ns));
                    }
                    self.sample(tick, running, helpers);
                    self.ask_for_names(helpers);
                }
                Err(ending) => self.end(ending),
            }
        }
        self.exchange_with(helpers);
    }

    /// Takes a last look at a process that may still run.
    pub fn stop(&mut self, helpers: &Helpers) {
        if !self.history.is_over {
            self.area.is_in_use = true;
            self.end(Ending::Running);
            self.exchange_with(helpers);
        }
    }

    fn finished_calls(&self) -> u64 {
        self.area.used_threads().iter().map(Thread::finished).sum()
    }

    fn sample(&mut self, tick: Tick, Running { is_stopped, cpu }: Running, helpers: &Helpers) {
        let (all, now_ns) = (&self.area.streams, tick.now_ns);
        let positions = all
            .active()
            .map(|slot| streams::position(&self.area, &self.graphs, slot, self.settings.marks))
            .collect();
        let (queued_operations, finished_operations) = streams::operations(all);
        // A call is queued before it is left, so in this order none falls between the two.
        let waits = self.threads_waits(now_ns, true);
        let publisher = self.publisher.as_mut().filter(|_| self.communicators.is_in_use());
        let stamp = publisher.and_then(|publisher| publisher.due(&self.area, now_ns));
        self.drain(false, now_ns);
        self.find_own_streams(now_ns);
        let sample = Sample {
            waits,
            streams: positions,
            finished_calls: self.finished_calls(),
            queued_operations,
            finished_operations,
            cpu,
            is_stopped,
            callbacks: if self.history.wants_callbacks() {
                self.callbacks(now_ns)
            } else {
                Callbacks::default()
            },
        };
        self.history.apply(now_ns, Fact::Sampled(sample));

        let profile = self.profile.as_mut().filter(|_| !is_stopped);
        let unknown = profile.map(|profile| {
            profile.sample(
                &self.area,
                tick,
                self.history.uses_nccl,
                &mut self.lines,
                helpers.quick(),
            )
        });
        streams::query(&self.area.streams, || {
            [self.history.progress.take_queries(now_ns), unknown.unwrap_or_default()].concat()
        });
        if let Some((stamp, nccl)) = stamp.and_then(|stamp| Some((stamp, self.nccl()?))) {
            counts::publish(&self.area, stamp, &nccl);
        }
        self.lines.look(&self.area, now_ns);
        let History { waits, incidents, .. } = &mut self.history;
        let blocked = waits.iter().filter(|wait| incidents.claim_backlog(wait, now_ns));
        for call in Vec::from_iter(blocked.map(|wait| wait.span.id())) {
            self.history.apply(now_ns, Fact::Blocked(call, self.work(false)));
        }
    }

    fn find_own_streams(&mut self, now_ns: u64) {
        for call in Vec::from_iter(self.history.incidents.calls_without_stream()) {
            if let Some(stream) = streams::stream_near(&self.area.streams, call) {
                self.history.apply(now_ns, Fact::WorksOn(call, stream));
            }
        }
    }

    /// The record outlives the process, and shows which waits had ended with it.
    fn end(&mut self, ending: Ending) {
        let now_ns = self.history.sampled_ns.1;
        let waits = self.threads_waits(now_ns, false);
        self.drain(ending != Ending::Running, now_ns);
        self.find_own_streams(now_ns);
        if self.settings.keeps_last_work && ending.is_failure() {
            let work = self.work(true);
            self.history.incidents.new_sites.extend(work.stack_ids());
            self.history.process.last_work = Some(work);
        }
        self.history.apply(now_ns, Fact::Ended(ending, waits, self.callbacks(now_ns).queued));
        if let Some(profile) = &mut self.profile {
            profile.catch_up(&self.area, self.history.uses_nccl, &mut self.lines, true);
        }
        self.lines.end(&self.area);
    }

    /// Python's name for a thread can be read only while the thread lives. The first request also
    /// gets the slow part of reading an interpreter out of the way.
    fn ask_for_names(&mut self, helpers: &Helpers) {
        let is_notable = |wait: &&Wait| {
            wait.span.time >= self.settings.limits.threshold / 2
                || wait.span.call.role().is_startup()
        };
        let notable = self.history.waits.iter().filter(is_notable).map(|wait| wait.span.tid);
        let is_wanted = notable
            .chain(self.paused.iter().map(|&(tid, _)| tid))
            .any(|tid| !self.named.contains(&tid));
        if self.area.has_python.load(Relaxed) != 0 && (is_wanted || self.named.is_empty()) {
            let (known, pid) = (self.known_threads(), self.history.process.pid);
            self.named.extend(known.iter().map(|thread| thread.tid).chain([pid]));
            self.name_answers.push(helpers.ask(pid, Question::Names(known)));
        }
    }

    /// Sends what the helpers must be asked, takes their answers, and lets paused threads go on.
    fn exchange_with(&mut self, helpers: &Helpers) {
        let History { process, incidents, .. } = &mut self.history;
        for site in incidents.new_sites.drain(..) {
            self.sites.want(site, &self.area, &mut process.stacks);
        }
        self.sites.tick(process.pid, helpers, &mut process.stacks);
        self.lines.look_up_sites(&self.area, process.pid, helpers);
        self.name_answers.retain(|answer| match answer.poll() {
            Poll::Ready(Some(Answer::Names(names))) => {
                self.names.extend(names);
                false
            }
            poll => poll.is_pending(),
        });
        if !self.sites.is_asking() && self.name_answers.is_empty() {
            for (_, began_ns) in self.paused.drain(..) {
                let threads = self.area.used_threads().iter();
                threads.for_each(|thread| {
                    _ = thread.paused.compare_exchange(began_ns, 0, Release, Relaxed)
                });
            }
        }
    }
}
