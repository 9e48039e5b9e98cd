//! One process of the program, looked at on each tick.

mod events;
mod state;
mod totals;
mod waits;

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Poll;
use std::time::Duration;

use super::area::Area;
use super::communicators::Communicators;
use super::counts::{self, Publisher};
use super::graphs::Graphs;
use super::hangs::{self, Calm};
use super::history::History;
use super::lines::LineCollector;
use super::liveness::Liveness;
use super::pauses::Pauses;
use super::sites::SiteResolver;
use super::streams::StreamFollower;
use super::{Settings, Tick};
use crate::abi::Role;
use crate::collect::helpers::{Helpers, Pending};
use crate::evidence::{CallSpan, Ending, Process, Wait, WaitId, WaitKind};
use crate::inspect::{Answer, Question};

pub struct Tracker {
    pub process: Process,
    /// What it is in the middle of, or was when it ended.
    pub waits: Vec<Wait>,
    pub streams: StreamFollower,
    pub communicators: Communicators,
    /// Whether the process has become another program, which leaves its area as it was.
    pub was_replaced: bool,
    /// None in the record of another `watch`, which has the counts of collectives.
    publisher: Option<Publisher>,
    settings: Settings,
    area: Area,
    liveness: Liveness,
    /// When it was first and last looked at while it ran.
    looked_ns: (u64, u64),
    is_over: bool,
    was_stopped: bool,
    pauses: Pauses,
    calm: Calm,
    /// The sum of its streams' positions at the last look.
    pulse: u64,
    history: History,
    graphs: Graphs,
    sites: SiteResolver,
    lines: LineCollector,
    /// Events that the queue had dropped at the last look.
    dropped: u64,
    lost_callback: Option<Wait>,
    /// The waits in the last snapshot that had a stall.
    described: Vec<WaitId>,
    names: BTreeMap<u32, String>,
    /// The threads whose Python names have been asked for, and the answers that have not come.
    named: HashSet<u32>,
    name_answers: Vec<Pending>,
    /// The threads that are paused after a failure: each one's id, and the start of its call.
    paused: Vec<(u32, u64)>,
}

impl Tracker {
    pub fn new(pid: u32, area: Area, settings: Settings, now_ns: u64) -> Self {
        let process = Process {
            pid,
            rank: area.rank.load(Relaxed).checked_sub(1),
            command: area.text(area.command.load(Relaxed)).unwrap_or_default(),
            driver: area.text(area.driver.load(Relaxed)),
            ..Process::default()
        };
        Self {
            process,
            waits: Vec::new(),
            streams: StreamFollower::new(settings.limits.hang, settings.marks),
            communicators: Communicators::default(),
            was_replaced: false,
            publisher: Some(Publisher::default()),
            settings,
            area,
            liveness: Liveness::of(pid),
            looked_ns: (now_ns, now_ns),
            is_over: false,
            was_stopped: false,
            pauses: Pauses::default(),
            calm: Calm::default(),
            pulse: 0,
            history: History::new(settings.warm_ns),
            graphs: Graphs::default(),
            sites: SiteResolver::default(),
            lines: LineCollector::new(settings.warm_ns, now_ns),
            dropped: 0,
            lost_callback: None,
            described: Vec::new(),
            names: BTreeMap::new(),
            named: HashSet::new(),
            name_answers: Vec::new(),
            paused: Vec::new(),
        }
    }

    pub fn into_guest(self) -> Self {
        Self { publisher: None, ..self }
    }

    pub fn is_running(&self) -> bool {
        !self.is_over
    }

    pub fn uses_nccl(&self) -> bool {
        self.communicators.is_in_use()
    }

    pub fn is_stopped(&self) -> bool {
        self.was_stopped
    }

    /// Whether it has queued work since this was last asked, or some of its work has finished.
    pub fn has_worked(&mut self) -> bool {
        let all = &self.area.streams;
        let slots = 0..all.slots.len().min(all.used.load(Relaxed) as usize);
        let positions = slots.flat_map(|slot| [all.slots[slot].queued().0, all.completed(slot)]);
        let pulse = positions.fold(all.untracked.load(Relaxed), u64::wrapping_add);
        std::mem::replace(&mut self.pulse, pulse) != pulse
            || (!self.is_over && self.streams.is_under_way(all, self.looked_ns.1))
    }

    /// By how much a stream's next sign of progress is late.
    pub fn lateness(&self, stream: u32, now_ns: u64) -> Duration {
        let expected = self.streams.expected(&self.area.streams, stream);
        self.streams.stalled(stream, now_ns).saturating_sub(expected)
    }

    pub fn is_asking(&self) -> bool {
        self.sites.is_asking() || self.lines.is_asking() || !self.name_answers.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.is_over && !self.is_asking() && self.lost_callback.is_none()
    }

    pub fn tick(&mut self, tick: Tick, helpers: &Helpers) {
        if !self.is_over {
            match self.liveness.check(|| self.area.exit.load(Relaxed)) {
                _ if self.was_replaced => self.end(Ending::Replaced),
                Ok(stat) => {
                    let was_stopped = std::mem::replace(&mut self.was_stopped, stat.is_stopped);
                    if was_stopped || stat.is_stopped || tick.was_suspended {
                        self.pauses.add(tick.last_ns, tick.now_ns);
                    }
                    self.look(tick.now_ns, stat.cpu, helpers);
                }
                Err(ending) => self.end(ending),
            }
        }
        self.attend(helpers);
    }

    /// Takes a last look at a process that may still run.
    pub fn stop(&mut self, helpers: &Helpers) {
        if !self.is_over {
            self.area.is_in_use = true;
            self.end(Ending::Running);
            self.attend(helpers);
        }
    }

    fn look(&mut self, now_ns: u64, cpu: Duration, helpers: &Helpers) {
        self.looked_ns.1 = now_ns;
        self.streams.tick(&self.area.streams, now_ns);
        // A call is queued before it is left, so in this order none falls between the two.
        self.waits = self.threads_waits(now_ns);
        let publisher = self.publisher.as_mut().filter(|_| self.communicators.is_in_use());
        let stamp = publisher.and_then(|it| it.due(&self.area, now_ns));
        self.drain(false);
        if let Some((stamp, nccl)) = stamp.and_then(|stamp| Some((stamp, self.nccl()?))) {
            counts::publish(&self.area, stamp, &nccl);
        }
        self.lines.look(&self.area, now_ns);
        self.history.settle(now_ns, &self.waits, &mut self.process);

        let hang = self.settings.limits.hang;
        let calm =
            self.calm.measure(&self.area, &self.pauses, !self.waits.is_empty(), cpu, now_ns, hang);
        let awaited =
            (calm >= hang).then(|| hangs::awaited(&self.area, self.history.fault.is_some()));
        // NCCL has callbacks of its own, and nothing sleeps until they have run.
        let awaited = awaited.flatten().filter(|it| it.0 != WaitKind::Silence || !self.uses_nccl());
        let idle = awaited.and_then(|(kind, event)| {
            Some(Wait { kind, span: CallSpan { time: calm, ..self.span(&event, now_ns)? } })
        });
        self.waits.extend(self.find_lost_callback(now_ns).or(idle));
        self.ask_for_names(helpers);
    }

    fn end(&mut self, ending: Ending) {
        (self.is_over, self.process.ending) = (true, ending);
        let now_ns = self.looked_ns.1;
        // The record outlives the process, and shows which waits had ended with it.
        let idle = std::mem::take(&mut self.waits)
            .into_iter()
            .filter(|wait| wait.kind > WaitKind::Polling);
        self.waits = self.threads_waits(now_ns).into_iter().chain(idle).collect();
        if ending == Ending::Replaced {
            self.waits.clear();
        }
        self.drain(ending != Ending::Running);
        if self.settings.keeps_last_work
            && matches!(ending, Ending::Killed(_) | Ending::Exited(1..))
        {
            let work = self.process.last_work.insert(self.work(now_ns));
            self.history.new_sites.extend(work.stack_ids());
        }
        self.lost_callback = self.find_lost_callback(now_ns).filter(|_| ending != Ending::Running);
        self.history.new_sites.extend(self.lost_callback.iter().filter_map(|wait| wait.span.stack));

        let (limits, was_killed) = (self.settings.limits, matches!(ending, Ending::Killed(_)));
        for wait in self.waits.clone().into_iter().filter(|wait| wait.kind <= WaitKind::Polling) {
            let is_slow = wait.span.time >= limits.threshold;
            // A call that a snapshot has caught is explained there.
            let is_explained = self.is_overdue(&wait) || self.described.contains(&wait.id());
            if is_slow
                && wait.kind == WaitKind::Call
                && wait.span.call.role() != Role::Nccl
                && !is_explained
            {
                self.history.slow(wait.clone(), &mut self.process);
            }
            if is_slow || was_killed {
                self.history.new_sites.extend(wait.span.stack);
                self.process.unfinished.push(wait);
            }
        }
        self.history.end(&mut self.process);
        self.lines.end(&self.area);
    }

    fn is_overdue(&self, wait: &Wait) -> bool {
        let limits = self.settings.limits;
        wait.span.time >= if wait.span.call.role().is_startup() { limits.init } else { limits.hang }
    }

    /// The waits that have outlasted their timeout.
    pub fn overdue(&self) -> impl Iterator<Item = &Wait> {
        self.waits.iter().filter(|wait| !self.is_over && self.is_overdue(wait))
    }

    /// A callback that is well on its way to the timeout will say more about the other waits.
    pub fn has_ripening_callback(&self) -> bool {
        let hang = self.settings.limits.hang;
        self.waits
            .iter()
            .any(|it| it.kind == WaitKind::Callback && (hang / 2..hang).contains(&it.span.time))
    }

    /// Python's name for a thread can be read only while the thread lives. The first request also
    /// gets the slow part of reading an interpreter out of the way.
    fn ask_for_names(&mut self, helpers: &Helpers) {
        let is_notable = |wait: &&Wait| {
            wait.span.time >= self.settings.limits.threshold / 2
                || wait.span.call.role().is_startup()
        };
        let notable = self.waits.iter().filter(is_notable).map(|wait| wait.span.tid);
        let is_wanted =
            notable.chain(self.paused.iter().map(|it| it.0)).any(|tid| !self.named.contains(&tid));
        if self.area.has_python.load(Relaxed) != 0 && (is_wanted || self.named.is_empty()) {
            let known = self.known_threads();
            self.named.extend(known.iter().map(|thread| thread.tid).chain([self.process.pid]));
            self.name_answers.push(helpers.ask(self.process.pid, Question::Names(known)));
        }
    }

    /// Sends what the helpers must be asked, takes their answers, and lets paused threads go on.
    fn attend(&mut self, helpers: &Helpers) {
        for site in self.history.new_sites.drain(..) {
            self.sites.want(site, &self.area, &mut self.process.stacks);
        }
        self.sites.tick(self.process.pid, helpers, &mut self.process.stacks);
        self.lines.attend(&self.area, self.process.pid, helpers);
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
