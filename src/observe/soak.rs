//! The statistics of one soak.

use std::time::{Duration, SystemTime};

use super::timings::Timings;
use crate::probes::soak::Plan;
use crate::record::{Call, Clocks, Sample, clock};
use crate::report::model::{SoakRun, SoakStall, Timestamp, WaitMode};

const WORST_STALLS: usize = 100;

pub struct SoakTally {
    pub plan: Plan,
    pub rounds: u64,
    pub stalls: u64,
    suspended: u64,
    began: Option<Clocks>,
    latest: Clocks,
    ended: bool,
    total: Timings,
    launch: Timings,
    wait: Timings,
    /// Longest first.
    worst: Vec<SoakStall>,
}

impl SoakTally {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            rounds: 0,
            stalls: 0,
            suspended: 0,
            began: None,
            latest: Clocks::default(),
            ended: false,
            total: Timings::default(),
            launch: Timings::default(),
            wait: Timings::default(),
            worst: Vec::new(),
        }
    }

    pub fn begin(&mut self, clocks: Clocks) {
        (self.began, self.latest) = (Some(clocks), clocks);
    }

    pub fn tick(&mut self, clocks: Clocks) {
        if !self.ended && clocks.now_ns > self.latest.now_ns {
            self.latest = clocks;
        }
    }

    pub fn end(&mut self, clocks: Clocks) {
        (self.latest, self.ended) = (clocks, true);
    }

    #[inline]
    pub fn add(&mut self, sample: &Sample) {
        self.rounds += 1;
        if sample.suspended != 0 {
            self.suspended += 1;
            return;
        }
        let total_ns = sample.launch_ns.saturating_add(sample.wait_ns);
        self.total.add(total_ns);
        self.launch.add(sample.launch_ns);
        self.wait.add(sample.wait_ns);
        if total_ns > self.plan.stall_limit_ns() {
            self.add_stall(sample, total_ns);
        }
    }

    fn add_stall(&mut self, sample: &Sample, total_ns: u64) {
        self.stalls += 1;
        let duration_ms = total_ns as f64 / 1e6;
        let rank = self.worst.partition_point(|stall| stall.duration_ms >= duration_ms);
        if rank == WORST_STALLS {
            return;
        }
        let excess_wait_ns = sample.wait_ns.saturating_sub(clock::nanos(self.plan.allowance));
        let call = if sample.launch_ns > excess_wait_ns {
            Call::LaunchKernel
        } else {
            waits_with(self.plan.wait)
        };
        let at = Timestamp(SystemTime::now() - clock::between(sample.began_ns, clock::now_ns()));
        self.worst.truncate(WORST_STALLS - 1);
        self.worst.insert(
            rank,
            SoakStall { round: sample.round, call: call.to_string(), duration_ms, at },
        );
    }

    /// How long the soak has run, not counting suspensions.
    pub fn elapsed(&self) -> Duration {
        let running_ns = |clocks: Clocks| clocks.now_ns.saturating_sub(clocks.suspended_ns);
        self.began.map_or(Duration::ZERO, |began| {
            clock::between(running_ns(began), running_ns(self.latest))
        })
    }

    pub fn summary(&self, device: &str) -> Option<SoakRun> {
        let cpu = clock::between(self.began?.cpu_ns, self.latest.cpu_ns);
        let elapsed_s = self.elapsed().as_secs_f64();
        let per_second = |amount: f64| if elapsed_s > 0.0 { amount / elapsed_s } else { 0.0 };
        Some(SoakRun {
            device: device.into(),
            wait: self.plan.wait,
            iterations_completed: self.rounds,
            iterations_suspended: self.suspended,
            elapsed_s,
            rate_per_s: per_second(self.rounds as f64).round(),
            cpu_percent: (1e3 * per_second(cpu.as_secs_f64())).round() / 10.0,
            latency: self.total.latency(),
            launch_latency: self.launch.latency(),
            wait_latency: self.wait.latency(),
            histogram: self.total.buckets(),
            stall_count: self.stalls,
            worst_stalls: self.worst.clone(),
        })
    }
}

fn waits_with(mode: WaitMode) -> Call {
    match mode {
        WaitMode::Poll => Call::StreamQuery,
        WaitMode::Spin | WaitMode::Yield | WaitMode::Block | WaitMode::Hybrid => {
            Call::StreamSynchronize
        }
        WaitMode::Event => Call::EventQuery,
        WaitMode::Callback => Call::LaunchHostFunc,
    }
}
