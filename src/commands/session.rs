//! What the probing commands share: finding the devices, running workers, delivering the report.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::progress::{Progress, Status};
use super::stamp::Stamp;
use crate::cli::Global;
use crate::cli::common::{DEFAULT_HANG_TIMEOUT, ProbeArgs};
use crate::cli::simulate::Exercises;
use crate::probe::environment;
use crate::probe::environment::Environment;
use crate::probe::selector::Selector;
use crate::probe::supervise::{self, Limits, Run};
use crate::probe::verdict::ending;
use crate::probe::worker::protocol::{Job, Step};
use crate::report::model::{Body, CommonSettings, Device, Driver, Finding, Report};
use crate::report::output::Outputs;
use crate::system::signals;

/// How often a long run saves its results so far.
const REFRESH: Duration = Duration::from_secs(2);

pub const FIRST_DEVICE: Selector = Selector::Range(0, 0);

/// A command's own part of a session.
pub trait Probe {
    /// The command's part of the report, from the runs so far.
    fn body(&self, runs: &[Run], common: CommonSettings) -> Body;

    /// What one worker's measurements show.
    fn findings(&self, run: &Run, environment: &Environment) -> Vec<Finding>;

    /// What the runs show only together.
    fn overall_findings(&self, _runs: &[Run], _environment: &Environment) -> Vec<Finding> {
        Vec::new()
    }

    /// Something that the user should hear before the run is over.
    fn notice(&self, _runs: &[Run]) -> Option<String> {
        None
    }

    /// How far the runs have come, for commands that can take long.
    fn status(&self, _runs: &[Run]) -> Option<Status> {
        None
    }
}

pub struct Session {
    stamp: Stamp,
    devices: Vec<Selector>,
    pub limits: Limits,
    outputs: Outputs,
    quiet: bool,
}

impl Session {
    /// Checks all that can be wrong with the arguments, before anything runs.
    pub fn open(
        args: &ProbeArgs,
        global: &Global,
        default_device: Selector,
        exercises: &Exercises,
    ) -> anyhow::Result<Self> {
        let simulation = global.simulate.resolve(exercises)?;
        signals::catch().context("cannot catch signals")?;
        Ok(Self {
            stamp: Stamp::now(simulation),
            devices: if args.device.is_empty() {
                vec![default_device]
            } else {
                args.device.clone()
            },
            limits: Limits {
                hang: args.hang_timeout.unwrap_or(DEFAULT_HANG_TIMEOUT),
                init: args.init_timeout,
                deadline: None,
            },
            outputs: args.output.open(global)?,
            quiet: global.quiet,
        })
    }

    /// Runs `steps` on every selected device at once, and delivers the report.
    pub fn probe(&self, probe: &impl Probe, steps: &[Step]) -> anyhow::Result<u8> {
        let mut runs = self.prepare(steps);
        self.supervise(probe, &mut runs);
        self.conclude(probe, &runs)
    }

    /// The same with several jobs for each device, which take turns. `jobs` is given an empty one.
    pub fn probe_in_turn(
        &self,
        probe: &impl Probe,
        jobs: impl Fn(&Job) -> Vec<Job>,
    ) -> anyhow::Result<u8> {
        let mut runs = self.prepare(&[]);
        if runs.iter().all(|run| run.ending.is_none()) {
            runs = runs
                .iter()
                .flat_map(|run| jobs(&run.job).into_iter().map(|job| run.sibling(job)))
                .collect();
        }
        self.supervise(probe, &mut runs);
        self.conclude(probe, &runs)
    }

    /// One run for each selected device, or else the ended run that failed to list them.
    fn prepare(&self, steps: &[Step]) -> Vec<Run> {
        let on = |device: &Selector| Job::on(device, steps.to_vec());
        if let [device] = &self.devices[..]
            && device.is_single()
        {
            return vec![Run::new(on(device))];
        }
        let mut survey = [Run::new(Job::survey(&self.devices))];
        supervise::run(&mut survey, self.limits, self.stamp.simulation.as_ref(), |_| {});
        let [survey] = survey;
        if !survey.has_finished() {
            return vec![survey];
        }
        let prepare = |device: &Device| {
            let mut run = survey.sibling(on(&Selector::exactly(device)));
            run.log.devices = vec![device.clone()];
            run
        };
        survey.log.devices.iter().map(prepare).collect()
    }

    /// Carries out the runs that have not ended, with a progress bar and files kept fresh.
    pub fn supervise(&self, probe: &impl Probe, runs: &mut [Run]) {
        let (mut progress, mut saved) = (Progress::new(self.quiet), Instant::now());
        supervise::run(runs, self.limits, self.stamp.simulation.as_ref(), |runs| {
            progress.show(|| probe.status(runs));
            progress.warn_once(|| probe.notice(runs));
            if self.outputs.has_files() && saved.elapsed() >= REFRESH {
                self.outputs.refresh(&self.report(probe, runs, true));
                saved = Instant::now();
            }
        });
    }

    /// Delivers the final report, and returns the exit status.
    pub fn conclude(&self, probe: &impl Probe, runs: &[Run]) -> anyhow::Result<u8> {
        let report = self.report(probe, runs, false);
        self.outputs.deliver(&report).map(|()| report.exit_code())
    }

    fn report(&self, probe: &impl Probe, runs: &[Run], running: bool) -> Report {
        let environment = &self.stamp.environment;
        let mut findings = probe.overall_findings(runs, environment);
        let mut devices: Vec<Device> = Vec::new();
        for run in runs {
            let device = run.log.device().map(|device| device.uuid.clone());
            let own = ending::findings(run, environment)
                .into_iter()
                .chain(probe.findings(run, environment));
            findings.extend(own.map(|finding| Finding { device: device.clone(), ..finding }));
            devices.extend(run.log.device().cloned());
        }
        findings.extend(environment::findings(environment));
        devices.dedup_by(|a, b| a.uuid == b.uuid);

        let common = CommonSettings {
            device: self.devices.iter().map(Selector::to_string).collect(),
            hang_timeout_s: self.limits.hang.as_secs_f64(),
            init_timeout_s: self.limits.init.as_secs_f64(),
        };
        let report =
            self.stamp.report(probe.body(runs, common), findings, signals::received(), running);
        let mut driver = runs.iter().find_map(|run| run.log.driver.clone());
        if report.simulated {
            driver = driver.map(|driver| Driver {
                library: "built in (simulated)".into(),
                kernel_module_version: None,
                ..driver
            });
        }
        Report { driver, devices, ..report }
    }
}
