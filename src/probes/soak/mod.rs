//! The soak: launch, wait and verify, round after round.

mod wait;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::{Awaited, Clocks, Ring, Sample, Slot, clock};
use crate::report::model::WaitMode;
use crate::worker::Rig;
use crate::worker::protocol::{Failure, Message};
use wait::{Lane, Waiter};

const WARM_UP_ROUNDS: usize = 8;
/// A round this far beyond its work is checked for a suspension, whatever the threshold.
const SUSPICIOUS: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Length {
    Rounds(u64),
    Time(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub wait: WaitMode,
    pub length: Length,
    pub work: Duration,
    /// How long a healthy round may take on the GPU: its work, and that of rounds ahead of it.
    pub allowance: Duration,
    pub threads: usize,
    /// For each thread.
    pub streams: usize,
    pub threshold: Duration,
    pub max_stalls: u64,
    pub fail_fast: bool,
}

impl Plan {
    /// A round that takes longer than this has stalled.
    pub fn stall_limit_ns(&self) -> u64 {
        clock::nanos(self.threshold + self.allowance)
    }
}

/// What the threads of one soak share.
struct Soak {
    rig: &'static Rig,
    plan: Plan,
    step: u32,
    warmed_up: Barrier,
    stalls: AtomicU64,
}

/// Returns whether the job should go on, which it should not once it has failed fast.
pub fn run(rig: &'static Rig, plan: &Plan, step: u32) -> Result<bool, Failure> {
    if plan.work > rig.kernel_limit {
        return Err(Failure::WorkExceedsWatchdog { limit: rig.kernel_limit });
    }
    rig.device.set_scheduling(wait::scheduling(plan.wait))?;
    rig.record.header().allow(plan.allowance);

    let warmed_up = Barrier::new(plan.threads);
    let soak =
        Arc::new(Soak { rig, plan: plan.clone(), step, warmed_up, stalls: AtomicU64::new(0) });
    let spawn = |index| {
        let soak = Arc::clone(&soak);
        rig.spawn("soak", move || soak.measure(index))
    };
    for thread in (0..plan.threads).map(spawn).collect::<Result<Vec<_>, _>>()? {
        thread.join()?;
    }
    rig.send(Message::SoakEnded { step, clocks: rig.heartbeat.clocks() });
    rig.record.header().allow(Duration::ZERO);
    Ok(!soak.has_failed_fast())
}

impl Soak {
    #[inline]
    fn has_failed_fast(&self) -> bool {
        self.plan.fail_fast && self.stalls.load(Relaxed) > self.plan.max_stalls
    }

    /// One thread's share of the rounds. It keeps one round in flight on each of its streams.
    fn measure(&self, index: usize) -> Result<(), Failure> {
        let Self { rig, plan, step, .. } = self;
        let waiter = Waiter::new(rig, plan.wait)?;
        let mut lanes = (0..plan.streams).map(|_| Lane::new()).collect::<Result<Vec<_>, _>>()?;
        for lane in &mut lanes {
            for _ in 0..WARM_UP_ROUNDS {
                waiter.launch(lane, 0, Duration::ZERO)?;
                Slot::in_wait(Awaited::Kernel, || waiter.wait(lane, &Sample::default()))?;
            }
        }
        if self.warmed_up.wait().is_leader() {
            rig.send(Message::SoakBegan { step: *step, clocks: rig.heartbeat.clocks() });
        }
        self.warmed_up.wait();

        let ring = &rig.record.rings()[index];
        let mut rounds = Rounds::new(self, index);
        let mut flights = vec![None; lanes.len()];
        let mut now_ns = clock::now_ns();
        loop {
            for (lane, flight) in lanes.iter_mut().zip(&mut flights) {
                if let Some(sample) = flight.take() {
                    now_ns = self.finish(&waiter, lane, sample, now_ns, ring)?;
                }
                if let Some(round) = rounds.next(now_ns) {
                    let began_ns = now_ns;
                    waiter.launch(lane, round, plan.work)?;
                    now_ns = clock::now_ns();
                    let launch_ns = now_ns - began_ns;
                    *flight = Some(Sample {
                        round,
                        began_ns,
                        launch_ns,
                        step: *step,
                        ..Sample::default()
                    });
                }
            }
            if flights.iter().all(Option::is_none) {
                return waiter.finish();
            }
        }
    }

    /// Waits for a round from `since_ns` on, verifies it and hands it in. Returns the time then.
    #[inline]
    fn finish(
        &self,
        waiter: &Waiter,
        lane: &Lane,
        mut sample: Sample,
        since_ns: u64,
        ring: &Ring,
    ) -> Result<u64, Failure> {
        let stamp = &lane.cell.host.ticket;
        Slot::expect_kernel(stamp, sample.round);
        Slot::in_wait(Awaited::Kernel, || waiter.wait(lane, &sample))?;
        let mut now_ns = clock::now_ns();
        Slot::forget_kernel();
        sample.wait_ns = now_ns - since_ns;

        let found = stamp.load(Acquire);
        if found != sample.round {
            return Err(Failure::StaleResult { expected: sample.round, found });
        }
        let total_ns = sample.launch_ns + sample.wait_ns;
        if total_ns > clock::nanos(self.plan.allowance + self.plan.threshold.min(SUSPICIOUS)) {
            if self.rig.heartbeat.suspended_since(sample.began_ns) {
                sample.suspended = 1;
            } else if total_ns > self.plan.stall_limit_ns() {
                self.stalls.fetch_add(1, Relaxed);
            }
            now_ns = clock::now_ns();
        }
        while !ring.push(&sample) {
            thread::sleep(Duration::from_millis(1));
            now_ns = clock::now_ns();
        }
        Ok(now_ns)
    }
}

/// The numbers of one thread's rounds: every `threads`-th, counting from 1.
struct Rounds<'a> {
    soak: &'a Soak,
    next: u64,
    began: Clocks,
    /// The time spent suspended since then, as far as it is known.
    suspended_ns: u64,
}

impl<'a> Rounds<'a> {
    fn new(soak: &'a Soak, index: usize) -> Self {
        Self { soak, next: index as u64 + 1, began: soak.rig.heartbeat.clocks(), suspended_ns: 0 }
    }

    #[inline]
    fn next(&mut self, now_ns: u64) -> Option<u64> {
        let plan = &self.soak.plan;
        let first = self.next <= plan.threads as u64;
        let more = match plan.length {
            Length::Rounds(rounds) => self.next <= rounds,
            Length::Time(time) => first || self.has_time(now_ns, clock::nanos(time)),
        };
        if !more || self.soak.has_failed_fast() {
            return None;
        }
        let round = self.next;
        self.next += plan.threads as u64;
        Some(round)
    }

    #[inline]
    fn has_time(&mut self, now_ns: u64, time_ns: u64) -> bool {
        let run_ns = now_ns - self.began.now_ns;
        if run_ns >= time_ns + self.suspended_ns {
            self.suspended_ns =
                self.soak.rig.heartbeat.clocks().suspended_ns - self.began.suspended_ns;
        }
        run_ns < time_ns + self.suspended_ns
    }
}
