//! `check`: a few latch windows and short soaks on every GPU at once.

use std::time::{Duration, Instant};

use super::session::{Probe, Session};
use super::stamp;
use crate::cli::Global;
use crate::cli::check::{CheckArgs, HANG_TIMEOUT};
use crate::cli::simulate::Exercises;
use crate::probe::environment::Environment;
use crate::probe::experiments::{latch, soak};
use crate::probe::selector::Selector;
use crate::probe::supervise::{Ending, Run};
use crate::probe::verdict::health::{self, MinFree};
use crate::probe::verdict::{self, check, ending};
use crate::probe::worker::WATCHDOG_LIMIT;
use crate::probe::worker::protocol::Step;
use crate::report::model::{
    Body, CheckMeasurements, CheckSettings, CommonSettings, Device, DeviceResult, Finding, SoakRun,
    Verdict, WaitMode,
};
use crate::units;

/// Enough for a stall to repeat, and for the contract to be judged after one.
const WINDOWS: u64 = 3;
/// The callback wait is first, so that a simulated fault of any kind can strike the first round.
const MODES: [WaitMode; 5] =
    [WaitMode::Callback, WaitMode::Poll, WaitMode::Spin, WaitMode::Block, WaitMode::Event];
/// One stall uses up a short soak's time, so each mode runs again to let it repeat.
const SECOND_LOOK: Duration = Duration::from_millis(4);

struct Check<'a> {
    args: &'a CheckArgs,
    latch: latch::Plan,
    soaks: Vec<soak::Plan>,
    environment: Environment,
}

pub fn run(args: &CheckArgs, global: &Global) -> anyhow::Result<u8> {
    let deadline = args.deadline.map(|time| Instant::now() + time);
    let check = Check::new(args);
    let mut session = Session::open(&args.probe, global, Selector::All, &check.exercises())?;
    session.limits.hang = args.probe.hang_timeout.unwrap_or(HANG_TIMEOUT);
    session.limits.deadline = deadline;
    let soaks = check.soaks.iter().cloned().map(Step::Soak);
    let steps: Vec<_> =
        [Step::Health, Step::Latch(check.latch.clone())].into_iter().chain(soaks).collect();
    session.probe(&check, &steps)
}

impl<'a> Check<'a> {
    fn new(args: &'a CheckArgs) -> Self {
        let threshold = args.threshold;
        let soak = |wait, time| soak::Plan::new(wait, soak::Length::Time(time), threshold);
        let soaks = [args.duration, SECOND_LOOK].map(|time| MODES.map(|wait| soak(wait, time)));
        let latch = latch::Plan {
            timeout: WATCHDOG_LIMIT.max(threshold * 2),
            threshold,
            repeat: WINDOWS,
            let_expire: false,
            calls: Vec::new(),
        };
        Self { args, latch, soaks: soaks.concat(), environment: stamp::inherited_environment() }
    }

    fn exercises(&self) -> Exercises {
        Exercises {
            launches: WINDOWS + self.soaks.len() as u64,
            usual_launch: WINDOWS + 1,
            host_functions_until: WINDOWS + 1,
            elapsed_queries: true,
            records_under_latch: true,
            stall_limit: self.args.threshold,
            ..Exercises::default()
        }
    }

    fn judge(&self, run: &Run, soaks: &[SoakRun]) -> Vec<Finding> {
        let mut parts = self.latch.findings(run, &self.environment);
        for (soak, plan) in soaks.iter().zip(&self.soaks) {
            parts.extend(verdict::soak::findings(soak, plan));
        }
        let windows = run.log.latch_run();
        let stalls = check::stalls(windows.as_ref(), soaks);
        let mut findings = check::findings(parts, &stalls, self.args.threshold);
        findings.extend(
            run.log.health.iter().flat_map(|health| health::findings(health, self.args.min_free)),
        );
        findings
    }

    fn add(&self, run: &Run, device: &Device, to: &mut CheckMeasurements) {
        let (windows, soaks) = (run.log.latch_run(), run.log.soak_runs());
        let findings = [ending::findings(run, &self.environment), self.judge(run, &soaks)];
        let interrupted = matches!(run.ending, Some(Ending::Interrupted(_)));
        to.results.push(DeviceResult {
            device: device.uuid.clone(),
            verdict: Verdict::of(findings.iter().flatten(), interrupted, run.ending.is_none()),
            startup_ms: run.log.startup.map(units::to_millis),
            stall_count: check::stalls(windows.as_ref(), &soaks).iter().map(|s| s.count).sum(),
            health: run.log.health.clone(),
        });
        to.latch_runs.extend(windows);
        let mut soaks = soaks.into_iter();
        to.soak_runs.extend(soaks.by_ref().take(MODES.len()));
        to.soak_runs.extend(soaks.filter(|second_look| second_look.stall_count > 0));
    }
}

impl Probe for Check<'_> {
    fn body(&self, runs: &[Run], common: CommonSettings) -> Body {
        let (min_free_bytes, min_free_percent) = match self.args.min_free {
            Some(MinFree::Bytes(bytes)) => (Some(bytes), None),
            Some(MinFree::Percent(percent)) => (None, Some(percent)),
            None => (None, None),
        };
        let settings = CheckSettings {
            wait: MODES.into(),
            duration_s: self.args.duration.as_secs_f64(),
            threshold_ms: units::to_millis(self.args.threshold),
            expect_gpus: self.args.expect_gpus,
            deadline_s: self.args.deadline.as_ref().map(Duration::as_secs_f64),
            min_free_bytes,
            min_free_percent,
            common,
        };
        let mut measurements = CheckMeasurements::default();
        for run in runs {
            run.log
                .device()
                .into_iter()
                .for_each(|device| self.add(run, device, &mut measurements));
        }
        Body::Check { settings, measurements }
    }

    fn findings(&self, run: &Run, _: &Environment) -> Vec<Finding> {
        self.judge(run, &run.log.soak_runs())
    }

    fn overall_findings(&self, runs: &[Run], environment: &Environment) -> Vec<Finding> {
        let missing = |expected| check::missing_gpus(expected, runs, environment);
        self.args.expect_gpus.and_then(missing).into_iter().collect()
    }
}
