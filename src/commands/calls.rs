//! `calls`.

use super::listing;
use super::progress::Status;
use super::session::{FIRST_DEVICE, Probe, Session};
use crate::abi::Call;
use crate::cli::Global;
use crate::cli::calls::{CallsArgs, selected};
use crate::cli::common::DEFAULT_THRESHOLD;
use crate::cli::simulate::Exercises;
use crate::probe::environment::Environment;
use crate::probe::experiments::calls::{CATALOGUE, Case};
use crate::probe::supervise::Run;
use crate::probe::verdict::calls;
use crate::probe::worker::protocol::Step;
use crate::report::model::{
    Body, CallsMeasurements, CallsRun, CallsSettings, CommonSettings, Finding,
};
use crate::report::view;
use crate::units;

struct Calls {
    cases: Vec<&'static Case>,
    by_name: bool,
}

pub fn run(args: &CallsArgs, global: &Global) -> anyhow::Result<u8> {
    let by_name = !args.names.is_empty();
    let cases = if by_name { selected(&args.names) } else { CATALOGUE.iter().collect() };
    if args.list {
        let cases: Vec<_> = cases.iter().map(|case| case.describe()).collect();
        return listing::print(global, "calls", &cases, &[view::calls::catalogue(&cases)]);
    }
    let exercises = Exercises {
        launches: 1,
        frees: cases.iter().any(|case| case.frees()),
        frees_in_stream: cases.iter().any(|case| case.frees_in_stream()),
        records_under_latch: cases.iter().any(|case| case.call == Call::EventRecord),
        stall_limit: DEFAULT_THRESHOLD,
        tolerates_slowness: true,
        ..Exercises::default()
    };
    let steps = [Step::Calls(cases.clone())];
    Session::open(&args.probe, global, FIRST_DEVICE, &exercises)?
        .probe(&Calls { cases, by_name }, &steps)
}

impl Probe for Calls {
    fn body(&self, runs: &[Run], common: CommonSettings) -> Body {
        let calls =
            self.cases.iter().filter(|_| self.by_name).map(|case| case.name.into()).collect();
        let measured = runs.iter().filter(|run| !run.log.calls.is_empty());
        let runs = measured.filter_map(|run| {
            Some(CallsRun { device: run.log.device()?.uuid.clone(), calls: run.log.calls.clone() })
        });
        Body::Calls {
            settings: CallsSettings { calls, common },
            measurements: CallsMeasurements { runs: runs.collect() },
        }
    }

    fn findings(&self, run: &Run, _: &Environment) -> Vec<Finding> {
        calls::findings(&run.log.calls, self.by_name)
    }

    fn status(&self, runs: &[Run]) -> Option<Status> {
        let done: usize = runs.iter().map(|run| run.log.calls.len()).sum();
        Some(Status {
            done: done as f64 / (self.cases.len() * runs.len()) as f64,
            message: units::counted(done as u64, "case"),
        })
    }
}
