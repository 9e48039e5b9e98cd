//! `soak`.

use super::progress::Status;
use super::session::{FIRST_DEVICE, Probe, Session};
use super::stamp;
use crate::cli::Global;
use crate::cli::simulate::Exercises;
use crate::cli::soak::SoakArgs;
use crate::probe::environment::Environment;
use crate::probe::experiments::soak::{Length, Plan};
use crate::probe::observe::SoakTally;
use crate::probe::supervise::Run;
use crate::probe::verdict::soak;
use crate::probe::worker::protocol::Step;
use crate::report::model::{
    Body, CommonSettings, Finding, SoakMeasurements, SoakSettings, WaitMode,
};
use crate::units;

/// A simulated fault strikes in this round, so that there are results before it.
const FAULT_ROUND: u64 = 100;
/// A run that is slow throughout says so once it has lasted this long.
const NOTICE_AFTER_S: f64 = 1.0;

/// One plan for each wait mode. They differ in nothing else.
struct Soak(Vec<Plan>);

pub fn run(args: &SoakArgs, global: &Global) -> anyhow::Result<u8> {
    let soak = Soak(args.plans(&stamp::inherited_environment()));
    let steps: Vec<_> = soak.0.iter().cloned().map(Step::Soak).collect();
    Session::open(&args.probe, global, FIRST_DEVICE, &soak.exercises())?.probe(&soak, &steps)
}

impl Soak {
    fn exercises(&self) -> Exercises {
        let plan = &self.0[0];
        let (rounds, usual_launch) = match plan.length {
            Length::Rounds(rounds) => (rounds, FAULT_ROUND.min(rounds.div_ceil(2))),
            Length::Time(_) => (1, 1),
        };
        let position = |mode| self.0.iter().position(|plan| plan.wait == mode);
        Exercises {
            launches: rounds * self.0.len() as u64,
            usual_launch,
            host_functions_until: position(WaitMode::Callback)
                .map_or(0, |before| rounds * (before as u64 + 1)),
            elapsed_queries: position(WaitMode::Event).is_some(),
            stall_limit: plan.threshold + plan.allowance,
            ..Exercises::default()
        }
    }
}

impl Probe for Soak {
    fn body(&self, runs: &[Run], common: CommonSettings) -> Body {
        let plan = &self.0[0];
        let (iterations, duration_s) = match plan.length {
            Length::Rounds(rounds) => (Some(rounds), None),
            Length::Time(time) => (None, Some(time.as_secs_f64())),
        };
        let settings = SoakSettings {
            wait: self.0.iter().map(|plan| plan.wait).collect(),
            iterations,
            duration_s,
            work_us: units::to_micros(plan.work),
            threads: plan.threads as u32,
            streams: plan.streams as u32,
            threshold_ms: units::to_millis(plan.threshold),
            max_stalls: plan.max_stalls,
            fail_fast: plan.fail_fast,
            max_p99_us: plan.max_p99.map(units::to_micros),
            cpus: plan.cpus.iter().map(|&cpu| cpu as u32).collect(),
            plant_us: units::to_micros(plan.plant),
            common,
        };
        let runs: Vec<_> = runs.iter().flat_map(|run| run.log.soak_runs()).collect();
        let iterations_completed = runs.iter().map(|run| run.iterations_completed).sum();
        Body::Soak { settings, measurements: SoakMeasurements { iterations_completed, runs } }
    }

    fn findings(&self, run: &Run, _: &Environment) -> Vec<Finding> {
        let soaks = run.log.soak_runs();
        soaks.iter().zip(&self.0).flat_map(|(soak, plan)| soak::findings(soak, plan)).collect()
    }

    fn overall_findings(&self, _: &[Run], _: &Environment) -> Vec<Finding> {
        soak::crowding(&self.0, stamp::allowed_cpus() as usize).into_iter().collect()
    }

    fn notice(&self, runs: &[Run]) -> Option<String> {
        runs.iter().find_map(|run| {
            let tally = run.log.soaks.values().rfind(|tally| tally.rounds > 0)?;
            let so_far = tally.summary("").filter(|so_far| so_far.elapsed_s >= NOTICE_AFTER_S)?;
            let finding = soak::slow_throughout(&so_far, &tally.plan)?;
            let eta = match tally.plan.length {
                Length::Rounds(rounds) => format!(
                    " At this rate it takes {}.",
                    units::seconds(rounds as f64 / so_far.rate_per_s.max(1.0))
                ),
                Length::Time(_) => String::new(),
            };
            Some(format!(
                "GPU {}: {}. {}{eta}",
                run.log.device()?.index,
                finding.message,
                finding.detail
            ))
        })
    }

    fn status(&self, runs: &[Run]) -> Option<Status> {
        let tallies: Vec<_> = runs.iter().flat_map(|run| run.log.soaks.values()).collect();
        let share_done = |tally: &&SoakTally| match tally.plan.length {
            Length::Rounds(rounds) => tally.rounds as f64 / rounds as f64,
            Length::Time(time) => tally.elapsed().div_duration_f64(time).min(1.0),
        };
        let current =
            runs.iter().filter_map(|run| run.log.soaks.values().rfind(|tally| tally.rounds > 0));
        let rate: f64 = current
            .map(|tally| tally.rounds as f64 / tally.elapsed().as_secs_f64().max(0.02))
            .sum();
        let rounds = units::counted(tallies.iter().map(|tally| tally.rounds).sum(), "round");
        let stalls =
            units::counted(tallies.iter().map(|tally| tally.delays.stall_count()).sum(), "stall");
        Some(Status {
            done: tallies.iter().map(share_done).sum::<f64>() / tallies.len() as f64,
            message: format!("{rounds}, {}/s, {stalls}", units::count(rate as u64)),
        })
    }
}
