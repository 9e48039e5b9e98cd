//! One measuring thread: the hot loop, and what it does after a slow round.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_setaffinity};

use super::host::Host;
use super::wait::{Lane, Waiter};
use super::{Length, SLOW, Soak};
use crate::abi::clock;
use crate::cuda::{Awaited, Slot};
use crate::probe::record::{Clocks, Ring, Sample};
use crate::probe::worker::protocol::{Failure, Message};

const WARM_UP_ROUNDS: usize = 8;
/// The evidence about a round costs system calls, so it is gathered only beyond this excess.
const WORTH_EXPLAINING_NS: u64 = 100_000;
/// The host's counters are read afresh this often, so that a slow round is not charged with
/// the small delays of many earlier ones.
const BASELINE_AGE_NS: u64 = 50_000_000;
/// While rounds are slow, one is watched this often, to keep the clocks aligned.
const SIGHTING_AGE_NS: u64 = 100_000_000;
/// After this many slow rounds in a row, it is worth asking who else uses the GPU.
const SLOW_STREAK: u32 = 4;

/// Runs one thread's share of the rounds, with one round in flight on each of its streams.
pub fn measure(soak: &Soak, index: usize) -> Result<(), Failure> {
    let Soak { rig, plan, step, .. } = soak;
    let waiter = Waiter::new(rig, plan.wait)?;
    let mut lanes = (0..plan.streams).map(|_| Lane::new()).collect::<Result<Vec<_>, _>>()?;
    for lane in &mut lanes {
        for _ in 0..WARM_UP_ROUNDS {
            waiter.launch(lane, 0, Duration::ZERO)?;
            Slot::in_wait(Awaited::Kernel, || waiter.wait(lane, &Sample::default()))?;
        }
        lane.drain()?;
    }
    // Pinned only now, since the helper threads started by then would inherit it.
    if let Some(&cpu) = plan.cpus.iter().cycle().nth(index) {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).map_err(std::io::Error::from)?;
    }
    let host = Host::open();
    if soak.warmed_up.wait().is_leader() {
        rig.send(Message::SoakBegan { step: *step, clocks: rig.heartbeat.clocks() });
    }
    soak.warmed_up.wait();

    let mut thread = Measurer::new(soak, index, host);
    let mut flights = vec![None; lanes.len()];
    loop {
        for (lane, flight) in lanes.iter_mut().zip(&mut flights) {
            if let Some(sample) = flight.take() {
                thread.finish(&waiter, lane, sample)?;
            }
            *flight = thread.launch(&waiter, lane)?;
        }
        if flights.iter().all(Option::is_none) {
            lanes.iter().try_for_each(Lane::drain)?;
            return waiter.finish();
        }
    }
}

struct Measurer<'a> {
    soak: &'a Soak,
    ring: &'a Ring,
    host: Host,
    /// Every `threads`-th round is this thread's, counting from 1.
    next_round: u64,
    /// Where the next timing starts. It is moved past whatever is not to be timed.
    now_ns: u64,
    began: Clocks,
    /// The time spent suspended since then, as far as it is known.
    suspended_ns: u64,
    allowance_ns: u64,
    slow_streak: u32,
    /// When a round was last watched, or none if the next one is to be.
    sighted_ns: Option<u64>,
}

impl<'a> Measurer<'a> {
    fn new(soak: &'a Soak, index: usize, mut host: Host) -> Self {
        host.since_last();
        Self {
            soak,
            ring: &soak.rig.record.rings()[index],
            host,
            next_round: index as u64 + 1,
            began: soak.rig.heartbeat.clocks(),
            now_ns: clock::now_ns(),
            suspended_ns: 0,
            allowance_ns: clock::nanos(soak.plan.allowance),
            slow_streak: 0,
            sighted_ns: None,
        }
    }

    /// Launches the next round, if there is one.
    #[inline]
    fn launch(&mut self, waiter: &Waiter, lane: &mut Lane) -> Result<Option<Sample>, Failure> {
        let Soak { plan, step, .. } = self.soak;
        let round = self.next_round;
        let more = match plan.length {
            Length::Rounds(rounds) => round <= rounds,
            Length::Time(time) => round <= plan.threads as u64 || self.has_time(clock::nanos(time)),
        };
        if !more || self.soak.has_failed_fast() {
            return Ok(None);
        }
        self.next_round += plan.threads as u64;

        let began_ns = self.now_ns;
        waiter.launch(lane, round, plan.work_in(round))?;
        self.now_ns = clock::now_ns();
        Ok(Some(Sample {
            round,
            began_ns,
            launch_ns: self.now_ns - began_ns,
            step: *step,
            ..Sample::default()
        }))
    }

    #[inline]
    fn has_time(&mut self, time_ns: u64) -> bool {
        let run_ns = self.now_ns - self.began.now_ns;
        if run_ns >= time_ns + self.suspended_ns {
            self.suspended_ns =
                self.soak.rig.heartbeat.clocks().suspended_ns - self.began.suspended_ns;
        }
        run_ns < time_ns + self.suspended_ns
    }

    /// Waits for a round, verifies it and hands it in.
    #[inline]
    fn finish(&mut self, waiter: &Waiter, lane: &Lane, mut sample: Sample) -> Result<(), Failure> {
        let cell = lane.cell.host;
        self.ring.stage(&sample);
        Slot::expect_kernel(&cell.ticket, sample.round);
        Slot::in_wait(Awaited::Kernel, || {
            if self.sighted_ns.is_none() {
                sample.unseen_ns = lane.watch_for(sample.round);
                self.sighted_ns = Some(self.now_ns);
            }
            waiter.wait(lane, &sample)
        })?;
        sample.ended_ns = clock::now_ns();
        Slot::forget_kernel();
        sample.wait_ns = sample.ended_ns - std::mem::replace(&mut self.now_ns, sample.ended_ns);

        let found = cell.ticket.load(Acquire);
        if found != sample.round {
            return Err(Failure::StaleResult { expected: sample.round, found });
        }
        (sample.gpu_began_ns, sample.gpu_ended_ns) =
            (cell.began_ns.load(Relaxed), cell.ended_ns.load(Relaxed));

        let excess_ns = sample.total_ns().saturating_sub(self.allowance_ns);
        if excess_ns > WORTH_EXPLAINING_NS || self.now_ns - self.host.read_ns() > BASELINE_AGE_NS {
            self.explain(&mut sample, Duration::from_nanos(excess_ns));
        } else {
            self.slow_streak = 0;
        }
        if sample.suspended == 0 && excess_ns > clock::nanos(self.soak.plan.threshold) {
            self.soak.stalls.fetch_add(1, Relaxed);
        }
        self.hand_in(&sample);
        Ok(())
    }

    /// The slow path. It runs between two timings, so none of it is measured.
    #[cold]
    fn explain(&mut self, sample: &mut Sample, excess: Duration) {
        let Soak { rig, plan, .. } = self.soak;
        sample.host = self.host.since_last();
        sample.suspended = rig.heartbeat.suspended_since(sample.began_ns).into();
        let slow = excess > SLOW && sample.suspended == 0;
        self.slow_streak = if slow { self.slow_streak + 1 } else { 0 };
        if slow && (excess > plan.threshold || self.slow_streak >= SLOW_STREAK) {
            rig.neighbours.ask();
        }
        self.sighted_ns.take_if(|sighted_ns| slow && self.now_ns - *sighted_ns > SIGHTING_AGE_NS);
        self.now_ns = clock::now_ns();
    }

    #[inline]
    fn hand_in(&mut self, sample: &Sample) {
        while !self.ring.push(sample) {
            thread::sleep(Duration::from_millis(1));
            self.host.since_last();
            self.now_ns = clock::now_ns();
        }
    }
}
