//! The statistics of one soak.

use std::time::Duration;

use super::delays::Delays;
use super::timings::Timings;
use crate::abi::clock;
use crate::probe::experiments::soak::Plan;
use crate::probe::record::{Clocks, Sample};
use crate::report::model::{Neighbours, SoakRun};

pub struct SoakTally {
    pub plan: Plan,
    pub rounds: u64,
    suspended: u64,
    began: Option<Clocks>,
    latest: Clocks,
    ended: bool,
    total: Timings,
    launch: Timings,
    wait: Timings,
    pub delays: Delays,
}

impl SoakTally {
    pub fn new(plan: Plan) -> Self {
        Self {
            delays: Delays::new(&plan),
            plan,
            rounds: 0,
            suspended: 0,
            began: None,
            latest: Clocks::default(),
            ended: false,
            total: Timings::default(),
            launch: Timings::default(),
            wait: Timings::default(),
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
        let total_ns = sample.total_ns();
        self.total.add(total_ns);
        self.launch.add(sample.launch_ns);
        self.wait.add(sample.wait_ns);
        self.delays.add(sample);
    }

    /// An answer from NVML holds for each soak that has begun by then.
    pub fn meet(&mut self, seen: &Neighbours) {
        if self.began.is_some() {
            self.delays.meet(seen);
        }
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
            stall_count: self.delays.stall_count(),
            stall_causes: self.delays.stall_causes(),
            slow_causes: self.delays.slow_causes(),
            contention: self.delays.contention(),
            neighbours: self.delays.neighbours.clone(),
            worst_stalls: self.delays.worst_stalls(),
        })
    }
}
