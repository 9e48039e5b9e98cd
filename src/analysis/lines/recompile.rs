//! A line that loads new code again and again.

use std::time::Duration;

use crate::analysis::diagnosis::Diagnosis;
use crate::analysis::problem::Problem;
use crate::evidence::{Loads, Process, without_parameters};
use crate::report::model::{Kind, Root, What};

/// Fewer variants of a kernel are usual: one for each type or alignment, say.
const OFTEN: u64 = 5;
/// Loads that take less than this in all, after the first, have compiled nothing.
const LEAST_COST: Duration = Duration::from_millis(50);

pub fn diagnose(process: &Process, loads: &Loads) -> Option<Diagnosis> {
    let Loads { place, times, kernels, .. } = loads;
    let only = kernels.first().filter(|_| kernels.len() == 1).map(|name| without_parameters(name));
    // Start-up loads many kernels in one go, and so does an autotuner with one kernel.
    let is_one_kernel = only.is_some() && times.count.saturating_sub(loads.tuning) >= OFTEN;
    // A library's own thread has one place for all that it loads, so its rounds say nothing.
    let has_line = place.location.as_ref().is_some_and(|location| location.is_telling());
    let is_repeated = is_one_kernel || (has_line && loads.rounds >= OFTEN);
    if !is_repeated || times.total.saturating_sub(loads.first) < LEAST_COST {
        return None;
    }
    let root = Root {
        name: Some(only.unwrap_or_else(|| loads.call.to_string())),
        location: place.location.clone(),
        ..Root::new(What::Call, process.pid, process.rank)
    };
    let diagnosis = Diagnosis::warning(Kind::Recompile, Problem::Recompile(loads.clone()));
    let diagnosis = diagnosis.call(loads.call).root(root).within(process.id(), *times);
    Some(Diagnosis { tests: Vec::from_iter(place.test.clone()), ..diagnosis })
}
