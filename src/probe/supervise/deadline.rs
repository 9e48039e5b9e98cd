//! Deciding that a worker has hung, on a clock that stands still while it is suspended.

use std::time::{Duration, Instant};

use super::{Ending, Stuck};
use crate::abi::Call;
use crate::cuda::ThreadView;
use crate::probe::record::Header;

/// A longer gap between two ticks means that the supervisor was suspended, and counts as this.
const LONGEST_TICK: Duration = Duration::from_millis(200);
/// How long a worker may stay stopped while its supervisor runs.
const LONGEST_STOP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub hang: Duration,
    pub init: Duration,
    /// When every worker is stopped, whatever it is doing.
    pub deadline: Option<Instant>,
}

impl Limits {
    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

pub struct Watch {
    limits: Limits,
    last_tick: Instant,
    /// How long the worker has been able to run.
    age: Duration,
    stopped_for: Duration,
    /// The age at which anything last moved.
    last_sign_of_life: Duration,
    /// Each slot's progress, and the age at which it last changed.
    slots: Vec<(u64, Duration)>,
}

impl Watch {
    pub fn new(limits: Limits) -> Self {
        let zero = Duration::ZERO;
        Self {
            limits,
            last_tick: Instant::now(),
            age: zero,
            stopped_for: zero,
            last_sign_of_life: zero,
            slots: Vec::new(),
        }
    }

    /// `ready` is whether start-up is over, and `heard` whether a message came in this tick.
    pub fn tick(
        &mut self,
        header: &Header,
        ready: bool,
        heard: bool,
        stopped: bool,
    ) -> Option<Ending> {
        let step = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed();
        let step = step.min(LONGEST_TICK).min(self.limits.hang / 4);
        if stopped {
            self.stopped_for += step;
            return (self.stopped_for >= LONGEST_STOP)
                .then_some(Ending::LeftStopped(self.stopped_for));
        }
        self.stopped_for = Duration::ZERO;
        self.age += step;

        self.slots.resize(header.slots.len(), (0, Duration::ZERO));
        let mut longest = Duration::ZERO;
        for (slot, (progress, since)) in header.slots.iter().zip(&mut self.slots) {
            let view = slot.view();
            if view.progress != *progress || heard {
                self.last_sign_of_life = self.age;
            }
            if view.progress != *progress || !view.is_busy() {
                (*progress, *since) = (view.progress, self.age);
            }
            longest = longest.max(self.age - *since);
        }
        let silence = self.age - self.last_sign_of_life;
        let hung = if ready {
            longest.max(silence) >= self.limits.hang + header.grace()
        } else {
            self.age >= self.limits.init
        };
        let idle = Stuck { thread: ThreadView::default(), for_time: silence };
        hung.then(|| Ending::Hung(self.most_stuck(header).unwrap_or(idle)))
    }

    /// How the job ends if the deadline has come. Only in start-up can it have stood still for the
    /// hang timeout without a verdict.
    pub fn overdue(&self, header: &Header, ready: bool) -> Option<Ending> {
        self.limits.is_overdue().then(|| {
            let stuck = self.most_stuck(header);
            let hung = !ready && stuck.as_ref().is_some_and(|s| s.for_time >= self.limits.hang);
            Ending::Overdue { stuck, hung }
        })
    }

    /// The thread that best explains a standstill.
    pub fn most_stuck(&self, header: &Header) -> Option<Stuck> {
        let threads =
            header.slots.iter().zip(&self.slots).filter_map(|(slot, &(progress, since))| {
                let thread = slot.view();
                (thread.is_busy() && thread.progress == progress)
                    .then(|| Stuck { thread, for_time: self.age - since })
            });
        culprit(threads.collect())
    }
}

/// Among threads stuck for about as long, a blocked call comes before those that wait for the
/// GPU, and the thread that knows its kernel's state before a helper that waits on its behalf.
fn culprit(threads: Vec<Stuck>) -> Option<Stuck> {
    let longest = threads.iter().map(|stuck| stuck.for_time).max()?;
    let suspects = threads.into_iter().filter(|stuck| stuck.for_time >= longest / 2);
    suspects.max_by_key(|stuck| {
        let blocked_for = stuck.blocked_call().and(stuck.thread.call).map(|(_, age)| age);
        (blocked_for, stuck.thread.awaited.is_some(), stuck.for_time)
    })
}

impl Stuck {
    /// The call that has not come back, unless waiting is its purpose or it is one of many polls.
    pub fn blocked_call(&self) -> Option<Call> {
        let (call, age) = self.thread.call?;
        (!call.is_explicit_wait() && age >= self.for_time / 2).then_some(call)
    }
}
