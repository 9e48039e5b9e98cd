//! `hazards`: a worker for each trigger and each cure, one after the other.

use super::listing;
use super::progress::Status;
use super::session::{FIRST_DEVICE, Probe, Session};
use crate::cli::Global;
use crate::cli::common::DEFAULT_THRESHOLD;
use crate::cli::hazards::HazardsArgs;
use crate::cli::simulate::Exercises;
use crate::probe::environment::Environment;
use crate::probe::experiments::hazards::{Arm, Hazard, Plan, Use};
use crate::probe::supervise::Run;
use crate::probe::verdict::hazards;
use crate::probe::worker::protocol::{Job, Step};
use crate::report::model::{
    Body, CommonSettings, Finding, HazardResult, HazardsMeasurements, HazardsRun, HazardsSettings,
};
use crate::report::view::Block;

struct Hazards {
    selected: Vec<&'static Hazard>,
    by_name: bool,
    allow_faults: bool,
}

pub fn run(args: &HazardsArgs, global: &Global) -> anyhow::Result<u8> {
    let selected = args.selected();
    if let Some(hazard) = args.explain {
        let parts =
            [("Symptom", hazard.symptom), ("Mechanism", hazard.mechanism), ("Cure", hazard.cure)];
        let title = Block::Heading(format!("{}: {}", hazard.name, hazard.trigger));
        let parts = parts
            .into_iter()
            .flat_map(|(title, text)| [Block::Heading(title.into()), Block::Line(text.into())]);
        return listing::print(
            global,
            "hazards",
            &[hazard],
            &[title].into_iter().chain(parts).collect::<Vec<_>>(),
        );
    }
    if args.list {
        let rows = selected.iter().map(|hazard| [hazard.name.into(), hazard.trigger.into()]);
        return listing::print(
            global,
            "hazards",
            &selected,
            &[Block::table(["hazard", "trigger"], rows)],
        );
    }

    let probe =
        Hazards { selected, by_name: !args.names.is_empty(), allow_faults: args.allow_faults };
    let any_uses = |used| probe.allowed().any(|hazard| hazard.uses.contains(&used));
    let exercises = Exercises {
        launches: any_uses(Use::Latch).into(),
        frees: any_uses(Use::Free),
        frees_in_stream: any_uses(Use::FreeInStream),
        stall_limit: DEFAULT_THRESHOLD,
        tolerates_slowness: true,
        ..Exercises::default()
    };
    Session::open(&args.probe, global, FIRST_DEVICE, &exercises)?
        .probe_in_turn(&probe, |first| probe.jobs(first))
}

fn plan_of(run: &Run) -> Option<&Plan> {
    match run.job.steps.as_deref()? {
        [Step::Hazard(plan)] => Some(plan),
        _ => None,
    }
}

impl Hazards {
    fn is_allowed(&self, hazard: &Hazard) -> bool {
        self.allow_faults || !hazard.uses.contains(&Use::DeviceFault)
    }

    fn allowed(&self) -> impl Iterator<Item = &'static Hazard> {
        self.selected.iter().copied().filter(|hazard| self.is_allowed(hazard))
    }

    /// All the jobs for one device. With nothing to run, the device is still identified.
    fn jobs(&self, empty: &Job) -> Vec<Job> {
        let job = |hazard: &Hazard, arm| Job {
            steps: Some(vec![Step::Hazard(Plan { name: hazard.name.into(), arm })]),
            environment: hazard.environment(arm),
            ..empty.clone()
        };
        let jobs: Vec<_> = self
            .allowed()
            .flat_map(|hazard| [Arm::Trigger, Arm::Cure].map(|arm| job(hazard, arm)))
            .collect();
        if jobs.is_empty() { vec![empty.clone()] } else { jobs }
    }

    /// The hazards that one device's runs have dealt with so far.
    fn results(&self, runs: &[Run]) -> Vec<(&'static Hazard, HazardResult)> {
        let refused = Err("it faults a kernel, so it needs --allow-faults".to_owned());
        let result = |hazard: &'static Hazard| {
            if !self.is_allowed(hazard) {
                return Some((hazard, hazards::result(hazard, Some(&refused), None)));
            }
            let find = |arm| {
                runs.iter().find(|run| {
                    plan_of(run).is_some_and(|plan| plan.name == hazard.name && plan.arm == arm)
                })
            };
            let (trigger, cure) = (find(Arm::Trigger)?, find(Arm::Cure)?);
            cure.ending.as_ref()?;
            Some((
                hazard,
                hazards::result(hazard, trigger.log.hazard.as_ref(), cure.log.hazard.as_ref()),
            ))
        };
        self.selected.iter().copied().filter_map(result).collect()
    }

    /// Each usable device's UUID and results.
    fn by_device<'a>(
        &self,
        runs: &'a [Run],
    ) -> impl Iterator<Item = (&'a str, Vec<(&'static Hazard, HazardResult)>)> {
        let groups = runs
            .chunk_by(|a, b| a.job.devices == b.job.devices)
            .filter(|runs| runs[0].log.startup.is_some());
        groups.filter_map(|runs| Some((runs[0].log.device()?.uuid.as_str(), self.results(runs))))
    }
}

impl Probe for Hazards {
    fn body(&self, runs: &[Run], common: CommonSettings) -> Body {
        let hazards = self
            .selected
            .iter()
            .filter(|_| self.by_name)
            .map(|hazard| hazard.name.into())
            .collect();
        let runs = self.by_device(runs).map(|(device, results)| HazardsRun {
            device: device.into(),
            hazards: results.into_iter().map(|(_, result)| result).collect(),
        });
        Body::Hazards {
            settings: HazardsSettings { hazards, allow_faults: self.allow_faults, common },
            measurements: HazardsMeasurements { runs: runs.collect() },
        }
    }

    fn findings(&self, _: &Run, _: &Environment) -> Vec<Finding> {
        Vec::new()
    }

    fn overall_findings(&self, runs: &[Run], _: &Environment) -> Vec<Finding> {
        let of_device = |(device, results): (&str, Vec<(&Hazard, HazardResult)>)| {
            let findings = results
                .iter()
                .filter_map(|(hazard, result)| hazards::finding(hazard, result, self.by_name));
            findings
                .map(|finding| Finding { device: Some(device.into()), ..finding })
                .collect::<Vec<_>>()
        };
        self.by_device(runs).flat_map(of_device).collect()
    }

    fn status(&self, runs: &[Run]) -> Option<Status> {
        let current = runs.iter().find(|run| run.ending.is_none()).and_then(plan_of)?;
        let done = runs.iter().filter(|run| run.ending.is_some()).count();
        Some(Status {
            done: done as f64 / runs.len() as f64,
            message: format!("{:<20}", current.name),
        })
    }
}
