//! Sampling a process on each tick: what its GPU is at, and what keeps it from having work.

mod gpu;
mod launches;
mod origins;
mod scheduler;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::task::Poll;
use std::time::Duration;

use super::area::Area;
use super::lines::LineCollector;
use crate::abi::record::{CallEvent, Flags, Thread};
use crate::abi::{Call, Role, clock};
use crate::collect::helpers::{Helpers, Pending};
use crate::evidence::Profile;
use crate::history::Tick;
use crate::history::profile::{Gpu, HostCall, Moment, Names, Profiler};
use crate::history::ration::Ration;
use crate::inspect::{self, Answer, Question, SampleRequest, SampledThread};
use gpu::Look;
use launches::LaunchReader;
use scheduler::Scheduler;

/// A thread that has made a call more recently than this is launching, and needs no sample.
const QUIET_NS: u64 = 300_000;
/// A low threshold makes the ticks quicker, and the samples need not follow.
const LEAST_WEIGHT_NS: u64 = 8_000_000;
/// For how long a moment waits for the driver's answer.
const PATIENCE_NS: u64 = 100_000_000;

pub struct ProfileCollector {
    pid: u32,
    first_seen_ns: u64,
    /// The time since the last sample for which the process could run.
    awake_ns: u64,
    profiler: Profiler,
    launches: LaunchReader,
    scheduler: Scheduler,
    unanswered: VecDeque<(Moment, Look)>,
    threads: Option<Pending>,
    /// For samples of threads while the GPU may be out of work, and while it is known to have some.
    rations: [Ration; 2],
    wants_worker: bool,
    worker: Option<Pending>,
    worker_ration: Ration,
    workers_seen: usize,
}

impl ProfileCollector {
    pub fn new(pid: u32, warm_ns: u64, now_ns: u64) -> Self {
        Self {
            pid,
            first_seen_ns: now_ns,
            awake_ns: 0,
            profiler: Profiler::new(warm_ns),
            launches: LaunchReader::default(),
            scheduler: Scheduler::default(),
            unanswered: VecDeque::new(),
            threads: None,
            rations: [
                Ration::new(Duration::from_millis(100), 4000),
                Ration::new(Duration::from_millis(500), 200),
            ],
            wants_worker: false,
            worker: None,
            worker_ration: Ration::new(Duration::from_secs(2), 100),
            workers_seen: 0,
        }
    }

    /// Takes a sample, and gives the streams about which only the driver can tell.
    pub fn sample(
        &mut self,
        area: &Area,
        tick: Tick,
        uses_nccl: bool,
        lines: &mut LineCollector,
        samplers: &Helpers,
    ) -> Vec<u32> {
        self.catch_up(area, uses_nccl, lines, false);
        let threads = self.launches.threads(area, self.pid);
        self.awake_ns += if threads.is_empty() { 0 } else { clock::nanos(tick.awake()) };
        if self.awake_ns < LEAST_WEIGHT_NS {
            return Vec::new();
        }
        let at_ns = clock::now_ns();
        let calls = Vec::from_iter(threads.iter().filter_map(|thread| open_call(thread, at_ns)));
        let look = Look::take(area, &self.launches, &calls, uses_nccl, at_ns);
        let call = look.held_call().or(calls.first().copied());
        let active_ns =
            threads.iter().filter_map(|thread| last_active_ns(thread)).max().unwrap_or(0);
        if call.is_none() && at_ns.saturating_sub(active_ns) >= QUIET_NS {
            self.ask_for_threads(area, &threads, look.is_known_busy(), samplers, at_ns);
        }
        if let Some(scheduling) = self.scheduler.read(self.pid, &threads, at_ns) {
            self.profiler.add_scheduling(scheduling);
        }
        let call = call.and_then(|event| {
            let call = Call::from_number(event.call)?;
            Some(HostCall { call, site: event.site, waits: event.flags.has(Flags::SYNCHRONIZES) })
        });
        let range = threads
            .iter()
            .map(|thread| thread.range.load(Relaxed))
            .find(|&range| range != 0)
            .unwrap_or(0);
        let moment = Moment {
            at_ns,
            weight_ns: std::mem::take(&mut self.awake_ns),
            gpu: Gpu::Unknown,
            call,
            active_ns,
            range,
        };
        let unknown = look.unknown_streams();
        self.unanswered.push_back((moment, look));
        unknown
    }

    /// Reads what has been launched and answered since the last sample.
    pub fn catch_up(
        &mut self,
        area: &Area,
        uses_nccl: bool,
        lines: &mut LineCollector,
        is_over: bool,
    ) {
        let now_ns = clock::now_ns();
        let launches = self.launches.read(area, &mut self.profiler, now_ns);
        // A rank's launches are compared by line. Otherwise only the end of a long pause needs one.
        if uses_nccl {
            launches.iter().for_each(|launch| lines.want(launch.site));
        } else if let Some((last, _)) = self.unanswered.back()
            && let Some(next) = launches.iter().find(|launch| launch.queued_ns > last.at_ns)
        {
            lines.want(next.site);
        }
        self.profiler.add_launches(launches);
        if let Some(Poll::Ready(answer)) = self.threads.as_ref().map(Pending::poll) {
            self.threads = None;
            if let Some(Answer::Sample(threads)) = answer {
                self.wants_worker |= self.profiler.add_threads(&threads);
            }
        }
        while let Some((moment, look)) = self.unanswered.front_mut() {
            let is_late = is_over || now_ns - moment.at_ns > PATIENCE_NS;
            let Some((gpu, range)) = look.conclude(area, is_late) else { break };
            if let Gpu::WorkingForOther { site, .. } = gpu {
                lines.want(site);
            }
            moment
                .call
                .iter()
                .filter(|call| !call.call.role().queues_work() || call.waits)
                .for_each(|call| lines.want(call.site));
            self.profiler.add_moment(Moment {
                gpu,
                range: range.unwrap_or(moment.range),
                ..*moment
            });
            self.unanswered.pop_front();
        }
    }

    fn ask_for_threads(
        &mut self,
        area: &Area,
        threads: &[&Thread],
        is_busy: bool,
        samplers: &Helpers,
        now_ns: u64,
    ) {
        if self.threads.is_none() && self.rations[usize::from(is_busy)].take(now_ns) {
            let sampled = |thread: &&Thread| SampledThread {
                tid: thread.tid.load(Relaxed),
                pthread: thread.pthread.load(Relaxed),
                python_state: thread.python_state.load(Acquire),
            };
            let request = SampleRequest {
                first_seen_ns: self.first_seen_ns,
                threads: threads.iter().map(sampled).collect(),
                python_minor: area.python_minor.load(Relaxed) as u8,
                python_runtime: area.python_runtime.load(Relaxed),
            };
            self.threads = Some(samplers.ask(self.pid, Question::Sample(request)));
        }
    }

    /// While the process waits for its loader, looks at one of its descendants after another.
    pub fn look_at_workers(
        &mut self,
        descendants: impl FnOnce() -> Vec<u32>,
        helpers: &Helpers,
        now_ns: u64,
    ) {
        if let Some(Poll::Ready(answer)) = self.worker.as_ref().map(Pending::poll) {
            self.worker = None;
            if let Some(Answer::Python(stacks)) = answer {
                self.profiler.add_worker(&stacks);
            }
        }
        if std::mem::take(&mut self.wants_worker)
            && self.worker.is_none()
            && self.worker_ration.take(now_ns)
        {
            let all = descendants();
            self.workers_seen += 1;
            self.worker = all
                .get(self.workers_seen % all.len().max(1))
                .map(|&pid| helpers.ask(pid, Question::Python));
        }
    }

    pub fn evidence(&self, area: &Area, lines: &LineCollector, is_rank: bool) -> Option<Profile> {
        let text = |id| area.text(id).map(|text| inspect::demangle(&text));
        let profile = self.profiler.evidence(&Names {
            place: &|site| lines.place_of(site),
            text: &text,
            is_rank,
        })?;
        Some(Profile { has_several_graphs: self.launches.has_several_graphs, ..profile })
    }
}

/// The driver call that a thread is in. A polling loop is one long wait.
fn open_call(thread: &Thread, now_ns: u64) -> Option<CallEvent> {
    let is_polling = now_ns.saturating_sub(thread.last_poll_ns.load(Relaxed)) < QUIET_NS;
    thread.call.read().or_else(|| thread.polling.read().filter(|_| is_polling))
}

/// When a thread last queued work, or came back from a wait.
fn last_active_ns(thread: &Thread) -> Option<u64> {
    let counts =
        |call: Call| call.role().queues_work() || matches!(call.role(), Role::Wait | Role::Nccl);
    let last = thread.recent().find(|event| Call::from_number(event.call).is_some_and(counts));
    last.map(|event| event.ended_ns)
}
