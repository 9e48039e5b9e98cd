//! A process's steps, and where its time goes.
//!
//! Facts gather in a batch, which is folded when it is full. So the step is chosen with hindsight,
//! and so is the end of start-up.

mod anchor;
mod boundaries;
mod charges;
mod phase;
mod saving;
#[cfg(test)]
pub mod tests;
mod threads;

use std::collections::{BTreeMap, HashMap};

use crate::abi::Call;
use crate::evidence::{Frame, OpId, Place, Profile, ThreadSample, TimeCause};
pub use anchor::IdMap;
use anchor::Token;
use phase::Phase;
pub use saving::Names;
use threads::{Doing, Places};

const MOST_LAUNCHES: usize = 1 << 17;
const MOST_MOMENTS: usize = 1 << 15;
const MOST_PHASES: usize = 4;

/// A kernel, a graph, a copy or a fill that was queued.
#[derive(Clone, Copy)]
pub struct Launch {
    pub queued_ns: u64,
    pub op: OpId,
    pub site: u32,
    /// The site by which steps are found. A jitted function's first call and its later ones share it.
    pub caller: u32,
    /// The text of the kernel's name.
    pub name: u32,
    pub tid: u32,
    pub blocks: u32,
    /// How many operations just before it were overwritten before they could be read.
    pub missed: u32,
    pub is_optimizers: bool,
    /// Whether its kernel is one that only a compiler's autotuner launches.
    pub is_tuners: bool,
    pub is_graph: bool,
}

/// The process at one instant, which stands for the time since the one before.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub at_ns: u64,
    pub weight_ns: u64,
    pub gpu: Gpu,
    /// The driver call that a launching thread is in.
    pub call: Option<HostCall>,
    /// When such a thread last queued work or came back from a wait.
    pub active_ns: u64,
    /// The text of the NVTX range: of the work that the GPU is at, or else of the thread.
    pub range: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gpu {
    #[default]
    Unknown,
    Idle,
    Working,
    InCollective,
    WorkingOrInCollective,
    /// The thread in the call has no work of its own left, and waits for this launch of another.
    WorkingForOther {
        site: u32,
        name: u32,
    },
}

#[derive(Clone, Copy)]
pub struct HostCall {
    pub call: Call,
    pub site: u32,
    /// Whether it is one that can wait for the GPU.
    pub waits: bool,
}

/// What the scheduler did with the launching threads, since the last such fact.
#[derive(Clone, Copy)]
pub struct Scheduling {
    pub until_ns: u64,
    pub ran_ns: u64,
    pub queued_ns: u64,
    pub was_throttled: bool,
}

/// Each stream's count of finished operations, and when that was first seen.
type Progress = BTreeMap<u32, Vec<(u64, u64)>>;

#[derive(Default)]
struct Batch {
    launches: Vec<Launch>,
    moments: Vec<Moment>,
    threads: Vec<Doing>,
    scheduling: Vec<Scheduling>,
    progress: Progress,
}

#[derive(Default)]
pub struct Profiler {
    batch: Batch,
    /// One for each loop that the program has been in. The current one is the last.
    phases: Vec<Phase>,
    places: Places,
    workers: HashMap<Frame, u64>,
    warm_ns: u64,
}

impl Profiler {
    /// All before `warm_ns` is start-up.
    pub fn new(warm_ns: u64) -> Self {
        Self { warm_ns, ..Self::default() }
    }

    /// They must come in the order of their queueing.
    pub fn add_launches(&mut self, new: &[Launch]) {
        let all = &mut self.batch.launches;
        let (first, last_ns) = (all.len(), all.last().map_or(0, |last| last.queued_ns));
        all.extend_from_slice(new);
        // One thread can be overtaken by another between its reading of the clock and the log.
        let overtaken = all[first..].iter_mut().take_while(|launch| launch.queued_ns < last_ns);
        overtaken.for_each(|launch| launch.queued_ns = last_ns);
    }

    pub fn add_progress(&mut self, stream: u32, finished: u64, at_ns: u64) {
        let points = self.batch.progress.entry(stream).or_default();
        if points.last().is_none_or(|last| last.0 < finished) {
            points.push((finished, at_ns));
        }
    }

    pub fn add_scheduling(&mut self, scheduling: Scheduling) {
        self.batch.scheduling.push(scheduling);
    }

    /// Says whether one of the threads sleeps in a loader, whose workers are then worth a look.
    pub fn add_threads(&mut self, samples: &[ThreadSample]) -> bool {
        let first = self.batch.threads.len();
        self.batch.threads.extend(samples.iter().map(|sample| Doing::of(sample, &mut self.places)));
        self.batch.threads[first..]
            .iter()
            .any(|doing| doing.cause == TimeCause::Loader && !doing.is_running)
    }

    /// Takes the stacks of a child process.
    pub fn add_worker(&mut self, stacks: &[Vec<Frame>]) {
        for frames in stacks.iter().filter(|frames| threads::is_fetching(frames)) {
            let line = Place::of(&Vec::from_iter(frames)).location;
            if let Some(line) = line.filter(|line| {
                self.workers.len() < threads::MOST_PLACES || self.workers.contains_key(line)
            }) {
                *self.workers.entry(line).or_default() += 1;
            }
        }
    }

    pub fn add_moment(&mut self, moment: Moment) {
        self.batch.moments.push(moment);
        let points: usize = self.batch.progress.values().map(Vec::len).sum();
        if self.batch.launches.len().max(points) >= MOST_LAUNCHES
            || self.batch.moments.len() >= MOST_MOMENTS
        {
            let folded = fold(&mut self.phases, &self.batch, self.warm_ns);
            self.batch.forget(folded);
        }
    }

    /// That of the loop in which the program has spent most time. None if it has not queued work.
    pub fn evidence(&self, names: &Names) -> Option<Profile> {
        let mut phases = self.phases.clone();
        fold(&mut phases, &self.batch, self.warm_ns);
        let recent = phases.last()?.recent(&self.places, names);
        let phase = phases.into_iter().max_by_key(Phase::time_ns)?;
        let worker =
            self.workers.iter().max_by_key(|&(line, count)| (line.is_users(), count, line));
        let profile = Profile {
            recent,
            worker: worker.map(|(line, _)| line.clone()),
            ..phase.evidence(&self.places, names)
        };
        (profile.steps.is_some() || profile.recent.time_ns > 0).then_some(profile)
    }
}

/// Says how many of the launches it has folded. The GPU has not come to the rest.
fn fold(phases: &mut Vec<Phase>, batch: &Batch, warm_ns: u64) -> usize {
    let tokens = anchor::tokens(&batch.launches);
    let choice = anchor::choose(&tokens, &batch.launches);
    let count_of = |anchor: Token| tokens.iter().filter(|&&token| token == anchor).count();
    let goes_on = |phase: &Phase| match (phase.anchor, &choice) {
        (Some(anchor), Some(choice)) => (1..=choice.count + 1).contains(&count_of(anchor)),
        (Some(anchor), None) => count_of(anchor) > 0,
        (None, choice) => choice.is_none(),
    };
    // A batch with hardly any work is a pause in whatever went on before.
    let known = phases.len().checked_sub(1).filter(|_| tokens.len() < anchor::FEWEST_STEPS);
    let mut phase = match known.or_else(|| phases.iter().rposition(goes_on)) {
        Some(index) if index + 1 == phases.len() => phases.remove(index),
        Some(index) => phases.remove(index).resumed(),
        None => Phase::new(choice.map(|choice| choice.anchor)),
    };
    let folded = phase.fold(batch, &tokens, warm_ns);
    if phases.len() >= MOST_PHASES {
        let shortest = (0..phases.len()).min_by_key(|&index| phases[index].time_ns());
        phases.remove(shortest.unwrap_or(0));
    }
    phases.push(phase);
    folded
}

impl Batch {
    fn forget(&mut self, launches: usize) {
        // Whatever the GPU does, the batch must shrink.
        self.launches.drain(..launches.max(self.launches.len().saturating_sub(MOST_LAUNCHES / 2)));
        self.moments.clear();
        self.threads.clear();
        self.scheduling.clear();
        self.progress.values_mut().for_each(|points| drop(points.drain(..points.len() - 1)));
    }
}
