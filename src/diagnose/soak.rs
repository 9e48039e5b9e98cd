//! The findings of a soak.

use crate::probes::soak::Plan;
use crate::report::model::{Finding, Kind, Severity, SoakRun, name_of};
use crate::units;

pub fn findings(run: &SoakRun, plan: &Plan) -> Vec<Finding> {
    stalls(run, plan).into_iter().collect()
}

fn stalls(run: &SoakRun, plan: &Plan) -> Option<Finding> {
    let worst = run.worst_stalls.first()?;
    let severity =
        if run.stall_count > plan.max_stalls { Severity::Error } else { Severity::Warning };
    let (rounds, threshold) =
        (units::counted(run.stall_count, "round"), units::duration(plan.threshold));
    let message = format!("{rounds} stalled for over {threshold} (--wait {})", name_of(run.wait));
    let mut finding = Finding::new(severity, Kind::Stall, message)
        .detail(format!("The worst, round {}, took {} in {}.", units::count(worst.round), units::millis(worst.duration_ms), worst.call))
        .remedy("Look for an overloaded host or a shared GPU. To tolerate some stalls, raise --threshold or --max-stalls.");
    if plan.max_stalls > 0 {
        finding = finding
            .detail(format!("The allowance is {}.", units::counted(plan.max_stalls, "stall")));
    }
    let finding = finding.call(&worst.call).evidence("wait", name_of(run.wait));
    Some(finding.evidence("count", run.stall_count).evidence("blocked_ms", worst.duration_ms))
}
