//! The findings of `hazards`. One that reproduces is how CUDA behaves; a cure that fails is a fault.

use crate::probe::experiments::hazards::Hazard;
use crate::report::model::{
    Cause, CureStatus, Finding, HazardResult, HazardStatus, Kind, Observation, Severity,
};

/// What came of one run of an experiment: nothing, the reason for skipping it, or an observation.
pub type ArmResult<'a> = Option<&'a Result<Observation, String>>;

pub fn result(hazard: &Hazard, trigger: ArmResult, cure: ArmResult) -> HazardResult {
    let [with_trigger, with_cure] = [trigger, cure].map(|arm| arm.and_then(|arm| arm.clone().ok()));
    let [triggered, uncured] =
        [&with_trigger, &with_cure].map(|seen| seen.as_ref().and_then(|seen| seen.symptom_seen));
    let lack = [trigger, cure].into_iter().find_map(|arm| arm?.clone().err());
    let status = match triggered {
        Some(true) => HazardStatus::Reproduced,
        Some(false) => HazardStatus::NotReproduced,
        None if matches!(trigger, Some(Err(_))) => HazardStatus::Skipped,
        None => HazardStatus::Inconclusive,
    };
    let cure = match (triggered, uncured) {
        (_, Some(true)) => CureStatus::Failed,
        (Some(true), Some(false)) => CureStatus::Worked,
        (Some(false), Some(false)) => CureStatus::NotNeeded,
        _ => CureStatus::NotTested,
    };
    let reason = lack
        .or((cure == CureStatus::NotTested).then(|| "a run ended without a clear answer".into()));
    HazardResult { name: hazard.name.into(), status, cure, reason, with_trigger, with_cure }
}

/// `by_name` is whether the hazard was asked for by name.
pub fn finding(hazard: &Hazard, result: &HazardResult, by_name: bool) -> Option<Finding> {
    let Hazard { name, .. } = hazard;
    let observations = [&result.with_trigger, &result.with_cure];
    let [with_trigger, with_cure] =
        observations.map(|seen| seen.as_ref().map_or("", |seen| &seen.evidence));
    let unclear = observations.into_iter().flatten().any(|seen| seen.symptom_seen.is_none());
    let reason = result.reason.as_deref().unwrap_or_default();

    let finding = match result.cure {
        CureStatus::Failed => Finding::error(
            Kind::Hazard,
            format!("{name}: the cure did not work"),
        )
        .detail(with_cure)
        .detail(format!("The cure was: {}", hazard.cure))
        .remedy("Look for a profiler or debugger that serializes kernels, or try another driver."),
        CureStatus::Worked => Finding::new(
            Severity::Info,
            Kind::Hazard,
            format!("{name} reproduced, and its cure worked"),
        )
        .detail(with_trigger)
        .detail(format!("With the cure: {with_cure}"))
        .remedy(hazard.cure),
        CureStatus::NotNeeded => Finding::new(
            Severity::Info,
            Kind::Hazard,
            format!("{name} did not reproduce on this driver"),
        )
        .detail(with_trigger)
        .remedy("Nothing is needed here, but other drivers may differ."),
        CureStatus::NotTested if unclear => {
            Finding::setup(Cause::Inconclusive, format!("no try of {name} gave a clear answer"))
                .remedy("Run it again on a quieter machine.")
        }
        CureStatus::NotTested if by_name && result.status != HazardStatus::Inconclusive => {
            Finding::setup(Cause::Skipped, format!("{name} could not be tested"))
                .detail(format!("The reason: {reason}."))
                .remedy("Remove that obstacle, or leave the hazard out.")
        }
        // A run that hung, crashed or was interrupted has a finding of its own.
        CureStatus::NotTested => return None,
    };
    Some(finding.evidence("hazard", *name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::experiments::hazards::HAZARDS;

    fn judged(
        trigger: Result<Observation, String>,
        cure: Result<Observation, String>,
        by_name: bool,
    ) -> (HazardStatus, CureStatus, Option<(Kind, Severity)>) {
        let result = result(&HAZARDS[0], Some(&trigger), Some(&cure));
        let finding = finding(&HAZARDS[0], &result, by_name);
        (result.status, result.cure, finding.map(|finding| (finding.kind, finding.severity)))
    }

    #[test]
    fn only_a_failed_cure_is_an_error() {
        let seen = |symptom| Ok(Observation::new(symptom, ""));
        let [info, error] =
            [Severity::Info, Severity::Error].map(|severity| Some((Kind::Hazard, severity)));
        assert_eq!(
            judged(seen(true), seen(false), false),
            (HazardStatus::Reproduced, CureStatus::Worked, info)
        );
        assert_eq!(
            judged(seen(false), seen(false), false),
            (HazardStatus::NotReproduced, CureStatus::NotNeeded, info)
        );
        assert_eq!(
            judged(seen(true), seen(true), false),
            (HazardStatus::Reproduced, CureStatus::Failed, error)
        );
    }

    #[test]
    fn a_skip_matters_only_by_name_and_no_answer_always_does() {
        let (lack, setup) = (|| Err("no memory".to_owned()), Some((Kind::Setup, Severity::Error)));
        assert_eq!(
            judged(lack(), lack(), false),
            (HazardStatus::Skipped, CureStatus::NotTested, None)
        );
        assert_eq!(judged(lack(), lack(), true).2, setup);
        assert_eq!(
            judged(Ok(Observation::unclear()), Ok(Observation::new(false, "")), false).2,
            setup
        );
    }
}
