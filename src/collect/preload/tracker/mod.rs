//! One process of the program, looked at on each tick.

mod state;

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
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
use super::retries::Request;
use super::sites::SiteResolver;
use super::streams::{self, StreamFollower};
use super::{Settings, Tick, poll_gap};
use crate::abi::record::{CallEvent, EventKind, Flags, Stream, Tally, Thread};
use crate::abi::{Call, Code, Role};
use crate::collect::helpers::{Helpers, Pending};
use crate::evidence::{
    CallSpan, Ending, Facts, HostMemory, Process, Times, Totals, Wait, WaitId, WaitKind,
};
use crate::inspect::{self, Answer, Question};

const MOST_NAMES: usize = 8192;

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
            streams: StreamFollower::default(),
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

    /// What the threads are in the middle of.
    fn threads_waits(&mut self, now_ns: u64) -> Vec<Wait> {
        if self.names.len() > MOST_NAMES {
            let live: HashSet<_> =
                self.area.used_threads().iter().map(|it| it.tid.load(Relaxed)).collect();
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
            let polling =
                thread.polling.read().filter(|_| self.pauses.awake(last_poll_ns, now_ns) < gap);
            let polling = polling.and_then(|first| self.span(&first, last_poll_ns));
            let unreturned = |event| self.span(&CallEvent { ended_ns: 0, ..event }, now_ns);
            // One of a loop's many queries is no wait of its own.
            let call = thread
                .call
                .read()
                .and_then(unreturned)
                .filter(|it| polling.is_none() || it.time >= gap);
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
            waits.extend(
                spans.into_iter().filter_map(|(kind, span)| Some(Wait { kind, span: span? })),
            );
        }
        waits
    }

    /// A call or callback, as it stood at `until_ns` if it had not ended by then.
    fn span(&self, event: &CallEvent, until_ns: u64) -> Option<CallSpan> {
        let (call, flags) = (Call::from_number(event.call)?, event.flags);
        let ended_ns = Some(event.ended_ns).filter(|&ns| ns != 0);
        let time = self.pauses.awake(event.began_ns, ended_ns.unwrap_or(until_ns));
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
            host_memory: memories.into_iter().find(|it| flags.has(it.0)).map(|it| it.1),
            ..CallSpan::new(call, event.tid, event.began_ns, time)
        })
    }

    fn drain(&mut self, is_gone: bool) {
        self.process.first_work_ns =
            Some(self.area.first_work_ns.load(Relaxed)).filter(|&ns| ns != 0);
        self.process.launches_block = self.area.launches_block.load(Relaxed) != 0;
        let mut events = Vec::new();
        self.area.queue.drain(is_gone, |event| events.push(event));
        let dropped = self.area.queue.dropped_details() + self.area.queue.dropped_failures();
        events.iter().for_each(|event| self.hear(event, dropped == 0));
        if std::mem::replace(&mut self.dropped, dropped) != dropped {
            self.graphs.forget();
            self.communicators.on_loss(self.area.queue.dropped_failures() > 0);
        }
    }

    fn hear(&mut self, event: &CallEvent, is_whole: bool) {
        if event.kind.is_nccl() {
            let new_site = self.communicators.hear(event, &mut self.graphs);
            return self.history.new_sites.extend(new_site);
        }
        let Some(call) = self.span(event, event.ended_ns) else { return };
        match event.kind {
            EventKind::GRAPH_NODE => return self.graphs.add_node(call.call, event),
            EventKind::CALLBACK => {}
            _ => {
                if call.code == Code::SUCCESS || call.call.role() == Role::EndCapture {
                    self.graphs.follow(call.call, event);
                }
                self.history.follow(&call, event.extra, &mut self.process);
                let python =
                    self.area.sites.get(event.site).map_or(0, |it| it.python.load(Relaxed));
                let request = Request { bytes: event.extra, python };
                self.history.follow_retries(&call, request, &mut self.process);
                self.lines.hear(&call, event, &self.area);
            }
        }
        if event.kind == EventKind::FAILURE {
            let threads = self.area.used_threads();
            let is_paused =
                || threads.iter().any(|thread| thread.paused.load(Acquire) == call.began_ns);
            self.paused.extend((!self.is_over && is_paused()).then(|| call.id()));
            match call.code.is_sticky() {
                true => self.faulted(&call),
                false => self.history.failed(&call, is_whole, &mut self.process),
            }
        }
        if call.time >= self.settings.limits.threshold {
            let kind =
                if event.kind == EventKind::CALLBACK { WaitKind::Callback } else { WaitKind::Call };
            self.history.slow(Wait { kind, span: call }, &mut self.process);
        }
    }

    fn faulted(&mut self, call: &CallSpan) {
        let work = self.work(call.ended_ns.unwrap_or(call.began_ns));
        self.history.new_sites.extend(work.stack_ids());
        self.history.fault = Some(call.clone());
        self.history.add(Facts::DeviceFault(work), call.clone(), &mut self.process);
    }

    fn find_lost_callback(&self, now_ns: u64) -> Option<Wait> {
        let fault = self.history.fault.as_ref()?;
        let queueing = self.span(&hangs::lost_callback(&self.area, fault)?, now_ns)?;
        let time = self.pauses.awake(fault.ended_ns?, now_ns);
        Some(Wait { kind: WaitKind::LostCallback, span: CallSpan { time, ..queueing } })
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

    fn cited_threads(&self) -> HashSet<u32> {
        let Process { incidents, contexts, unfinished, timeline, .. } = &self.process;
        let calls = incidents.iter().flat_map(|incident| incident.calls());
        let calls = calls.chain(contexts.iter().map(|contexts| &contexts.example));
        calls
            .chain(unfinished.iter().chain(timeline).map(|wait| &wait.span))
            .map(|call| call.tid)
            .collect()
    }

    /// The process's evidence, with its totals brought up to date.
    pub fn evidence(&mut self) -> Process {
        self.count();
        self.with_losses(self.process.clone())
    }

    pub fn into_process(mut self) -> Process {
        self.count();
        let process = std::mem::take(&mut self.process);
        self.with_losses(process)
    }

    fn with_losses(&self, mut process: Process) -> Process {
        process.losses.details += self.area.queue.dropped_details();
        process.losses.failures += self.area.queue.dropped_failures();
        process.losses.calls += self.area.dropped_calls.load(Relaxed);
        // One context is no churn, and most processes have nothing else to report.
        process.contexts.retain(|contexts| contexts.creating.count > 1);
        process.contexts.shrink_to_fit();
        process
    }

    fn count(&mut self) {
        let mut totals = Totals::default();
        for thread in self.area.used_threads() {
            for (number, tally) in
                (0..).zip(&thread.tallies).filter(|it| it.1.count.load(Relaxed) > 0)
            {
                match Call::from_number(number) {
                    Some(call) => totals.calls.entry(call).or_default().add(times(tally)),
                    None => totals.callbacks.add(times(tally)),
                }
            }
        }
        self.process.totals = totals;
        self.process.nccl = self.communicators.evidence(&self.area, &self.graphs);
        self.lines.count(&self.area, &mut self.process);
        if self.settings.keeps_timeline {
            let recent =
                self.area.used_threads().iter().flat_map(Thread::recent).filter_map(|event| {
                    let kind = if event.kind == EventKind::CALLBACK {
                        WaitKind::Callback
                    } else {
                        WaitKind::Call
                    };
                    Some(Wait { kind, span: self.span(&event, event.ended_ns)? })
                });
            let others = self
                .waits
                .iter()
                .filter(|it| it.kind <= WaitKind::Polling)
                .chain(&self.history.slow_calls);
            let distinct: BTreeMap<_, _> =
                recent.chain(others.cloned()).map(|it| (it.span.id(), it)).collect();
            self.process.timeline = distinct.into_values().collect();
        }
        let name = |tid: u32| Some((tid.to_string(), self.names.get(&tid)?.clone()));
        self.process.thread_names = self.cited_threads().into_iter().filter_map(name).collect();
    }
}

fn times(tally: &Tally) -> Times {
    let [total, longest] =
        [&tally.total_ns, &tally.max_ns].map(|ns| Duration::from_nanos(ns.load(Relaxed)));
    Times { count: tally.count.load(Relaxed), total, longest }
}

fn name_of(thread: &Thread) -> String {
    let bytes = thread.name.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
    let name = bytes.as_flattened().split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}
