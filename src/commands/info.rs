//! `info`: list the devices, and open a context on each to see that it is usable.

use super::session::{Probe, Session};
use crate::cli::Global;
use crate::cli::common::ProbeArgs;
use crate::cli::simulate::Exercises;
use crate::probe::environment::Environment;
use crate::probe::selector::Selector;
use crate::probe::supervise::Run;
use crate::report::model::{Body, CommonSettings, Finding, InfoMeasurements, Startup};
use crate::units;

struct Info;

pub fn run(args: &ProbeArgs, global: &Global) -> anyhow::Result<u8> {
    Session::open(args, global, Selector::All, &Exercises::default())?.probe(&Info, &[])
}

impl Probe for Info {
    fn body(&self, runs: &[Run], settings: CommonSettings) -> Body {
        let startup = |run: &Run| {
            Some(Startup {
                device: run.log.device()?.uuid.clone(),
                duration_ms: units::to_millis(run.log.startup?),
            })
        };
        Body::Info {
            settings,
            measurements: InfoMeasurements { startups: runs.iter().filter_map(startup).collect() },
        }
    }

    fn findings(&self, _: &Run, _: &Environment) -> Vec<Finding> {
        Vec::new()
    }
}
