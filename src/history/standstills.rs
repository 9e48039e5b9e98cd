//! Noticing that a whole job has left the GPU alone, and sampling it for as long as it does.
//!
//! Samples come in pairs, so that the second says which threads have moved.

use std::time::Duration;

use super::looks::Purpose;
use super::ration::Ration;
use super::usual::Usual;
use super::{Tick, motion};
use crate::evidence::{Ending, LONG_WAIT, Snapshot, Standstill};

const LONGEST_GAP: Duration = Duration::from_secs(1);
/// A job that is still there this long after a signal has ignored it.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(60);
/// Sampling takes no more than one part in this many of an idle job's time.
const SAMPLING_SHARE: u32 = 10;

/// Early samples are rationed, since many healthy jobs leave the GPU alone now and then.
const EARLY_SAMPLE_EVERY: Duration = Duration::from_secs(30);
const EARLY_SAMPLES_SAVED: u64 = 12;

pub struct Standstills {
    hang: Duration,
    timeout: Option<Duration>,
    ration: Ration,
    /// How long the job's pauses are, and how many there have been.
    usual: Usual,
    pauses: u64,
    /// The last standstill that outlasted `--idle-timeout`, and then ended.
    ended: Option<Snapshot>,
    now: Pause,
}

/// The time since the job last used the GPU.
#[derive(Default)]
struct Pause {
    current: Option<Snapshot>,
    /// The last sample before any timeout. It shows where the job was if something ends it.
    early: Option<Snapshot>,
    early_due: Duration,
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
    pub fn new(hang: Duration, timeout: Option<Duration>) -> Self {
        let ration = Ration::new(EARLY_SAMPLE_EVERY, EARLY_SAMPLES_SAVED);
        Self {
            hang,
            timeout,
            ration,
            usual: Usual::default(),
            pauses: 0,
            ended: None,
            now: Pause::default(),
        }
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.ended.iter().chain(self.now.current.as_ref().or(self.now.early.as_ref()))
    }

    pub fn expect_end(&mut self) {
        self.now.told_to_end = Some(self.now.idle);
    }

    /// Where a job is while it shuts down says nothing of its standstill.
    pub fn is_ending(&self) -> bool {
        self.now.told_to_end.is_some_and(|told| self.now.idle - told < LONGEST_SHUTDOWN)
    }

    /// Says whether a standstill has ended.
    pub fn tick(&mut self, tick: Tick, activity: Activity) -> bool {
        if activity.has_worked {
            return self.withdraw();
        }
        if !activity.is_excused {
            self.now.idle += tick.awake();
        }
        let snapshots = self.now.current.iter_mut().chain(&mut self.now.early);
        for standstill in snapshots.filter_map(|snapshot| snapshot.standstill.as_mut()) {
            // Only a new pair of samples can make it overdue.
            let longer = Standstill { time: self.now.idle, ..*standstill };
            if longer.is_overdue() == standstill.is_overdue() {
                *standstill = longer;
            }
        }
        false
    }

    fn withdraw(&mut self) -> bool {
        let Pause { current, idle, .. } = std::mem::take(&mut self.now);
        if idle >= LONG_WAIT / 2 {
            self.usual.add(idle, self.pauses);
            // The pause just before says little of the next, so they do not count as neighbours.
            self.pauses += 2;
        }
        let Some(mut snapshot) = current else { return false };
        if let Some(standstill) =
            snapshot.standstill.as_mut().filter(|standstill| standstill.is_overdue())
        {
            standstill.has_ended = true;
            self.ended = Some(snapshot);
        }
        true
    }

    /// The sample that is to be begun now, for [`Self::add`].
    pub fn next(&mut self, now_ns: u64, may_be_early: bool) -> Option<Purpose> {
        let (patience, idle) =
            (self.hang.min(self.timeout.unwrap_or(Duration::MAX)), self.now.idle);
        let is_early = idle < patience;
        let is_due = !self.is_ending()
            && match is_early {
                true => {
                    let due = self
                        .now
                        .early_due
                        .max(LONG_WAIT.min(patience / 2))
                        .max(self.usual.limit(self.pauses).min(patience / 2));
                    may_be_early && idle >= due && self.ration.take(now_ns)
                }
                false => idle >= self.now.due,
            };
        self.now.began = is_due.then_some(idle);
        is_due.then_some(Purpose::Standstill { is_early })
    }

    /// Says whether a standstill that is past its timeout has changed.
    pub fn add(&mut self, mut sample: Snapshot, is_early: bool, is_unsure: bool) -> bool {
        // The job may have gone on while it was being read.
        let is_only_one = is_early && self.now.early.is_none();
        let Some(began) = self.now.began.take().filter(|_| is_only_one || !self.is_ending()) else {
            return false;
        };
        let (hang, timeout, now) = (self.hang, self.timeout, &mut self.now);
        let standstill = Standstill { time: now.idle, timeout, has_ended: false, is_unsure };
        if is_early {
            now.early_due = if now.early.is_some() { 2 * now.idle } else { now.idle + LONGEST_GAP };
            now.early.iter().for_each(|last| motion::follow(last, &mut sample));
            let standstill = Some(Standstill { timeout: None, ..standstill });
            now.early = Some(Snapshot { standstill, is_early, ..sample });
            return false;
        }
        let Some(first) = now.first.take() else {
            now.due = now.idle + (hang.min(timeout.unwrap_or(hang)) / 4).min(LONGEST_GAP);
            now.first = Some(sample);
            return false;
        };
        motion::follow(&first, &mut sample);
        let next = now.idle.saturating_add(hang.max((now.idle - began) * 2 * SAMPLING_SHARE));
        now.due =
            timeout.filter(|&timeout| timeout > now.idle).map_or(next, |timeout| timeout.min(next));
        now.current = Some(Snapshot { standstill: Some(standstill), ..sample });
        true
    }

    /// A program that ends by itself was not stuck. But one that fails may have been the rank for
    /// which other hosts waited, so it keeps its early sample.
    pub fn finish(&mut self, ending: Ending) {
        if !self.is_ending() && !matches!(ending, Ending::Killed(_)) {
            let early = self.now.early.take().filter(|_| ending.is_failure());
            self.withdraw();
            self.now.early = early;
        }
    }
}
