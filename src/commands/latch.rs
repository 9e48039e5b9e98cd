//! `latch`.

use super::progress::Status;
use super::session::{FIRST_DEVICE, Probe, Session};
use crate::cli::Global;
use crate::cli::latch::LatchArgs;
use crate::cli::simulate::Exercises;
use crate::probe::environment::Environment;
use crate::probe::experiments::latch::Plan;
use crate::probe::supervise::Run;
use crate::probe::verdict::latch;
use crate::probe::worker::WATCHDOG_LIMIT;
use crate::probe::worker::protocol::Step;
use crate::report::model::{Body, CommonSettings, Finding, LatchMeasurements, LatchSettings};
use crate::units;

pub fn run(args: &LatchArgs, global: &Global) -> anyhow::Result<u8> {
    let plan = args.plan()?;
    let exercises = Exercises {
        launches: plan.repeat,
        elapsed_queries: true,
        frees: plan.calls.iter().any(|case| case.frees()),
        frees_in_stream: plan.calls.iter().any(|case| case.frees_in_stream()),
        records_under_latch: true,
        stall_limit: plan.threshold,
        ..Exercises::default()
    };
    Session::open(&args.probe, global, FIRST_DEVICE, &exercises)?
        .probe(&plan, &[Step::Latch(plan.clone())])
}

impl Probe for Plan {
    fn body(&self, runs: &[Run], common: CommonSettings) -> Body {
        let settings = LatchSettings {
            timeout_s: self.timeout.as_secs_f64(),
            threshold_ms: units::to_millis(self.threshold),
            repeat: self.repeat,
            let_expire: self.let_expire,
            calls: self.calls.iter().map(|case| case.name.into()).collect(),
            common,
        };
        let runs = runs.iter().filter_map(|run| run.log.latch_run()).collect();
        Body::Latch { settings, measurements: LatchMeasurements { runs } }
    }

    fn findings(&self, run: &Run, environment: &Environment) -> Vec<Finding> {
        let Some(windows) = run.log.latch_run() else { return Vec::new() };
        let mut findings = latch::findings(&windows, self, run.has_finished(), environment);
        if self.timeout > WATCHDOG_LIMIT && run.log.device().is_some_and(|device| device.watchdog) {
            findings.push(latch::watchdog_cap(WATCHDOG_LIMIT));
        }
        findings
    }

    fn status(&self, runs: &[Run]) -> Option<Status> {
        let done: u64 = runs.iter().map(|run| run.log.latch.repeats).sum();
        let status = Status {
            done: done as f64 / self.repeat as f64 / runs.len() as f64,
            message: units::counted(done, "window"),
        };
        (self.repeat > 1).then_some(status)
    }
}
