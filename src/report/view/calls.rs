//! The table of calls, and what to do about those that wait.

use super::{Block, heading};
use crate::report::model::{
    Behaviour, CallCase, CallOutcome, CallResult, CallsRun, Report, name_of,
};
use crate::units;

const LEGEND: &str = "A call that waits takes as long as the stream is held. \"holds up\" is what \
    other threads cannot do meanwhile: launch kernels, create events, or both.";

pub fn blocks(report: &Report, run: &CallsRun) -> Vec<Block> {
    let rows = run.calls.iter().map(|result| {
        let durations =
            [&result.non_blocking, &result.blocking].map(|behaviour| behaviour.duration_us);
        let longest = durations.into_iter().flatten().reduce(f64::max).map(units::micros);
        [
            result.case.name.clone(),
            shown(&result.non_blocking),
            shown(&result.blocking),
            longest.unwrap_or_default(),
            holds_up(result).into(),
        ]
    });

    // One row for each function, with the advice of its first case that waited.
    let mut functions: Vec<[String; 3]> = Vec::new();
    for result in &run.calls {
        let CallCase { call, runtime_call, alternative, .. } = result.case.clone();
        let advice =
            alternative.filter(|_| result.with(CallOutcome::Waits).is_some()).unwrap_or_default();
        match functions.iter_mut().find(|[known, ..]| *known == call) {
            Some([.., known]) if known.is_empty() => *known = advice,
            Some(_) => {}
            None => functions.push([call, runtime_call.unwrap_or_default(), advice]),
        }
    }
    vec![
        heading(report, &run.device, "The calls' names, and what to do about those that wait"),
        Block::table(["driver API", "runtime API", "alternative"], functions),
        heading(report, &run.device, "Each call while a non-blocking or a blocking stream is held"),
        Block::table(["case", "non-blocking", "blocking", ">took", "holds up"], rows),
        Block::Line(LEGEND.into()),
    ]
}

pub fn summary(runs: &[CallsRun]) -> String {
    let results = || runs.iter().flat_map(|run| &run.calls);
    let waiting = results().filter(|result| result.with(CallOutcome::Waits).is_some()).count();
    format!("{waiting} of {} waited", units::counted(results().count() as u64, "call"))
}

pub fn catalogue(cases: &[CallCase]) -> Block {
    let rows = cases.iter().map(|case| [case.name.clone(), names(case), case.detail.clone()]);
    Block::table(["case", "driver / runtime call", "how it is made"], rows)
}

fn names(case: &CallCase) -> String {
    case.runtime_call
        .as_ref()
        .map_or(case.call.clone(), |runtime| format!("{} / {runtime}", case.call))
}

fn shown(behaviour: &Behaviour) -> String {
    if behaviour.outcome == CallOutcome::Waits {
        "WAITS".into()
    } else {
        name_of(behaviour.outcome)
    }
}

fn holds_up(result: &CallResult) -> &'static str {
    let Some(waits) = result.with(CallOutcome::Waits) else { return "" };
    match (waits.stalls_other_launches, waits.stalls_other_event_creation) {
        (Some(true), Some(true)) => "both",
        (Some(true), _) => "launches",
        (_, Some(true)) => "events",
        _ => "nothing",
    }
}
