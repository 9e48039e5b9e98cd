//! Noticing that a whole job has left the GPU alone, and sampling it for as long as it does.
//!
//! Samples come in pairs, so that the second says which threads have moved.

use std::time::Duration;

use super::{Settings, Tick};
use crate::abi::clock;
use crate::collect::motion;
use crate::evidence::{Ending, Snapshot, Standstill};

const LONGEST_GAP: Duration = Duration::from_secs(1);
/// A job that is still there this long after a signal has ignored it.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(60);
/// Sampling takes no more than one part in this many of an idle job's time.
const SAMPLING_SHARE: u32 = 10;

#[derive(Default)]
pub struct Standstills {
    /// The last standstill that outlasted `--idle-timeout`, and then ended.
    ended: Option<Snapshot>,
    current: Option<Snapshot>,
    /// The first sample of a pair.
    first: Option<Snapshot>,
    idle: Duration,
    /// How long the job had been idle when the sample in the making was begun.
    began: Option<Duration>,
    due: Duration,
    /// How long the job had been idle when it was told to end.
    told_to_end: Option<Duration>,
}

/// What the job is doing at a tick.
pub struct Activity {
    /// Whether work has been queued, or has finished.
    pub has_worked: bool,
    /// Whether the time does not count, as while the driver starts or the job is suspended.
    pub is_excused: bool,
}

impl Standstills {
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.ended.iter().chain(&self.current)
    }

    /// For how long the job has been idle.
    pub fn idle(&self) -> Duration {
        self.idle
    }

    pub fn expect_end(&mut self) {
        self.told_to_end = Some(self.idle);
    }

    /// Where a job is while it shuts down says nothing of its standstill.
    pub fn is_ending(&self) -> bool {
        self.told_to_end.is_some_and(|told| self.idle - told < LONGEST_SHUTDOWN)
    }

    /// Says whether a standstill has ended.
    pub fn tick(&mut self, tick: Tick, activity: Activity) -> bool {
        if activity.has_worked {
            return self.withdraw();
        }
        if !tick.was_suspended && !activity.is_excused {
            self.idle += clock::between(tick.last_ns, tick.now_ns);
        }
        if let Some(standstill) = self.current.as_mut().and_then(|it| it.standstill.as_mut()) {
            // Only a new pair of samples can make it overdue.
            let longer = Standstill { time: self.idle, ..*standstill };
            if longer.is_overdue() == standstill.is_overdue() {
                *standstill = longer;
            }
        }
        false
    }

    fn withdraw(&mut self) -> bool {
        let (current, ended) = (self.current.take(), self.ended.take());
        *self = Self { ended, ..Self::default() };
        let Some(mut snapshot) = current else { return false };
        if let Some(standstill) = snapshot.standstill.as_mut().filter(|it| it.is_overdue()) {
            standstill.has_ended = true;
            self.ended = Some(snapshot);
        }
        true
    }

    /// Says whether a sample is to be begun now, for [`Self::add`].
    pub fn begin(&mut self, settings: Settings) -> bool {
        let patience = settings.limits.hang.min(settings.idle_timeout.unwrap_or(Duration::MAX));
        let is_due = !self.is_ending() && self.idle >= self.due.max(patience);
        self.began = is_due.then_some(self.idle);
        is_due
    }

    /// Says whether the standstill has changed.
    pub fn add(&mut self, mut sample: Snapshot, settings: Settings, is_unsure: bool) -> bool {
        // The job may have gone on while it was being read.
        let Some(began) = self.began.take().filter(|_| !self.is_ending()) else { return false };
        let (hang, timeout) = (settings.limits.hang, settings.idle_timeout);
        // The stalls have snapshots of their own.
        sample.processes.iter_mut().for_each(|state| state.stalls.clear());
        let Some(first) = self.first.take() else {
            self.due = self.idle + (hang.min(timeout.unwrap_or(hang)) / 4).min(LONGEST_GAP);
            self.first = Some(sample);
            return false;
        };
        motion::follow(&first, &mut sample);
        let standstill = Standstill { time: self.idle, timeout, has_ended: false, is_unsure };
        let next = self.idle.saturating_add(hang.max((self.idle - began) * 2 * SAMPLING_SHARE));
        self.due = timeout.filter(|&timeout| timeout > self.idle).map_or(next, |it| it.min(next));
        self.current = Some(Snapshot { standstill: Some(standstill), ..sample });
        true
    }

    /// A program that ends by itself was not stuck.
    pub fn finish(&mut self, ending: Ending) {
        if !self.is_ending() && !matches!(ending, Ending::Killed(_)) {
            self.withdraw();
        }
    }
}
