//! Evidence from processes that are already running: a few samples of every thread.

mod calls;
mod debugger;
mod targets;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::{Duration, Instant};

use super::helpers::Helpers;
use super::preload::Guest;
use super::snapshot::Draft;
use crate::abi::clock;
use crate::evidence::{
    Access, Attached, Job, Limits, Look, Nccl, ProcessState, Refusal, Snapshot, Stall, Wait,
    WaitKind,
};
use crate::history::motion;
use crate::system::procfs;
use crate::system::signals;
use targets::Target;

const FEWEST_SAMPLES: u32 = 3;
const LONGEST_GAP: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(5);
/// How long to wait for the helpers' next answer.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Settings {
    pub duration: Duration,
    pub hang_timeout: Option<Duration>,
}

pub struct Sampler {
    settings: Settings,
    helpers: Helpers,
    targets: Vec<Target>,
    last: Snapshot,
    samples: u32,
    began_ns: u64,
    /// When the first sample was finished, and when the last was begun.
    first_done_ns: u64,
    last_begun_ns: u64,
    /// The threads that some sample has found to have moved, or to be new.
    moved: HashSet<(u32, u32)>,
}

/// Calls `missing` until it gives zero, or has given no less for a long time.
fn await_answers(helpers: &Helpers, patience: Duration, mut missing: impl FnMut() -> usize) {
    let (mut least, mut since) = (usize::MAX, Instant::now());
    while least > 0 && since.elapsed() < patience && signals::received().is_none() {
        helpers.tend();
        thread::sleep(TICK);
        let now = missing();
        if now < least {
            (least, since) = (now, Instant::now());
        }
    }
}

impl Sampler {
    /// With no `pids`, it takes the user's CUDA processes. An error means a bad id.
    pub fn new(pids: &[u32], settings: Settings) -> anyhow::Result<Self> {
        let (helpers, began_ns) = (Helpers::default(), clock::now_ns());
        Ok(Self {
            settings,
            targets: targets::find(pids, settings, &helpers)?,
            helpers,
            last: Snapshot::default(),
            samples: 0,
            began_ns,
            first_done_ns: began_ns,
            last_begun_ns: began_ns,
            moved: HashSet::new(),
        })
    }

    /// Whether there have been enough samples, for long enough.
    pub fn has_enough(&self) -> bool {
        let time = clock::between(self.began_ns, self.last_begun_ns);
        self.targets.is_empty()
            || (self.samples >= FEWEST_SAMPLES && time >= self.settings.duration)
    }

    /// From the first sample to the last.
    pub fn followed(&self) -> Duration {
        clock::between(self.first_done_ns, self.last_begun_ns)
    }

    /// Waits until the next sample is due, and takes it.
    pub fn sample(&mut self) {
        self.pause();
        self.targets.retain(Target::is_alive);
        self.last_begun_ns = clock::now_ns();
        let (mut draft, helpers) = (Draft::default(), &self.helpers);
        for target in &mut self.targets {
            let (state, known) = match &mut target.guest {
                Some(guest) => guest.describe(helpers),
                None => (ProcessState { nccl: Nccl::unknown(), ..Default::default() }, Vec::new()),
            };
            let (pid, parent, now_ns) =
                (target.pid, Some(target.parent), state.now_ns.max(self.last_begun_ns));
            let state = ProcessState {
                pid,
                started: target.started,
                parent,
                rank: state.rank.or(target.rank),
                now_ns,
                ..state
            };
            // A process that does not answer would cost the same wait again.
            match target.is_silent {
                true => draft.add_unread(state),
                false => draft.add(state, known, helpers),
            }
        }
        await_answers(helpers, PATIENCE + draft.allowance(), || {
            let guests = self
                .targets
                .iter_mut()
                .filter(|target| !target.is_silent)
                .filter_map(|target| target.guest.as_mut());
            draft.poll() + guests.map(|guest| usize::from(guest.tick(helpers))).sum::<usize>()
        });
        let mut targets = self.targets.iter_mut();
        let mut sample = draft.finish(|state, survey| {
            let Some(target) = targets.next() else { return Vec::new() };
            target.is_silent = survey.is_none();
            let access = match (survey, &target.guest) {
                (None, _) => Access::NoAnswer,
                (Some(survey), _) if survey.is_forbidden => Access::Refused(refusal(state.pid)),
                (_, Some(_)) => Access::Record,
                (_, None) => Access::Stacks,
            };
            let kernel_waits =
                matches!(access, Access::Refused(_)).then(|| kernel_waits(state.pid));
            state.attached = Some(Attached {
                access,
                kernel_waits: kernel_waits.unwrap_or_default(),
                debugger: None,
            });
            target.guest.as_ref().map(|guest| guest.complete(state)).unwrap_or_default()
        });
        if signals::received().is_none() {
            let mut targets = self.targets.iter();
            sample.processes.retain(|_| targets.next().is_some_and(Target::is_alive));
            self.add(sample);
        }
    }

    fn pause(&mut self) {
        let gap = (self.settings.duration / FEWEST_SAMPLES).min(LONGEST_GAP);
        let until = Instant::now()
            + gap.saturating_sub(clock::between(self.last_begun_ns, clock::now_ns())).max(gap / 2);
        while self.samples > 0 && Instant::now() < until && signals::received().is_none() {
            thread::sleep(2 * TICK);
            let guests = self.targets.iter_mut().filter_map(|target| target.guest.as_mut());
            guests.for_each(|guest| _ = guest.tick(&self.helpers));
        }
        if self.samples == 0 {
            self.began_ns = clock::now_ns();
        }
    }

    fn add(&mut self, mut sample: Snapshot) {
        let is_unrecorded = |state: &&mut ProcessState| state.access() == Some(Access::Stacks);
        sample
            .processes
            .iter_mut()
            .filter(is_unrecorded)
            .for_each(|state| calls::infer(state, self.began_ns));
        motion::follow(&self.last, &mut sample);
        self.samples += 1;
        if self.samples == 1 {
            self.first_done_ns = clock::now_ns();
        }
        for state in sample.processes.iter_mut().filter(is_unrecorded).filter(|_| self.samples > 1)
        {
            for thread in &mut state.threads {
                let still = thread.motion.unwrap_or_default().still;
                // A process that is stopped is not waiting.
                self.moved.extend(
                    (still.is_zero() || state.is_stopped).then_some((state.pid, thread.tid)),
                );
                let kind = if thread.is_polling { WaitKind::Polling } else { WaitKind::Call };
                for (kind, span) in
                    [(kind, &mut thread.call), (WaitKind::Callback, &mut thread.callback)]
                {
                    let Some(span) = span else { continue };
                    span.time = still;
                    if !self.moved.contains(&(state.pid, thread.tid)) {
                        state.stalls.push(Stall::new(Wait { kind, span: span.clone() }));
                    }
                }
            }
        }
        self.last = sample;
    }

    /// Asks cuda-gdb for the kernels of the processes that wait, or of all if none does.
    pub fn ask_debugger(&mut self, deadline: Duration) {
        let any_waits = self.last.stalls().next().is_some();
        let uses_cuda =
            |pid| self.targets.iter().any(|target| target.pid == pid && target.uses_cuda);
        let wanted = self.last.processes.iter_mut().filter(|state| {
            let is_readable = matches!(state.access(), Some(Access::Stacks | Access::Record));
            is_readable
                && uses_cuda(state.pid)
                && !state.is_stopped
                && (!any_waits || !state.stalls.is_empty())
        });
        let asked: Vec<_> = wanted
            .take(debugger::MOST_AT_ONCE)
            .map(|state| (debugger::start(state.pid, deadline), state))
            .collect();
        for (session, state) in asked {
            state.attached.get_or_insert_default().debugger =
                session.map_or_else(Some, debugger::Session::finish);
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.targets.iter().any(|target| target.is_simulated)
    }

    pub fn job(&self) -> Job {
        // Whatever has lasted through every sample has outlasted this.
        let hang = self.followed().min(self.settings.duration);
        let time = clock::between(self.began_ns, self.last_begun_ns);
        let look = Look { samples: self.samples, time, hang_timeout: self.settings.hang_timeout };
        Job {
            id: super::job_id(),
            limits: Limits { threshold: hang, hang, init: hang },
            snapshots: vec![Snapshot { look: Some(look), ..self.last.clone() }],
            ..Job::default()
        }
    }
}

fn refusal(pid: u32) -> Refusal {
    let own = rustix::process::geteuid().as_raw();
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
    match scope.and_then(|text| text.trim().parse().ok()) {
        Some(3) => Refusal::Yama(3),
        _ if own != 0
            && fs::metadata(format!("/proc/{pid}")).is_ok_and(|metadata| metadata.uid() != own) =>
        {
            Refusal::OtherUser
        }
        Some(scope @ 1..) if own != 0 => Refusal::Yama(scope),
        _ => Refusal::Other,
    }
}

fn kernel_waits(pid: u32) -> BTreeMap<String, u32> {
    let mut waits = BTreeMap::new();
    for tid in procfs::threads(pid) {
        let name = fs::read_to_string(format!("/proc/{pid}/task/{tid}/wchan")).unwrap_or_default();
        if !["", "0"].contains(&name.as_str()) {
            *waits.entry(name).or_default() += 1;
        }
    }
    waits
}
