//! The first releases saved what their gate decided, and not its rules. This finds rules that decide
//! the same.

use std::collections::BTreeSet;

use super::baseline::Baseline;
use super::keys::{self, Source};
use crate::evidence::Gate;
use crate::report::model::{Checkout, Finding, Kind, Severity, WatchMeasurements, name_of};

/// The kinds that are errors only if a gate makes them so, or if the job was killed.
const WARNINGS: [Kind; 8] = [
    Kind::HiddenSync,
    Kind::LongWait,
    Kind::Standstill,
    Kind::ContextChurn,
    Kind::ForkedChild,
    Kind::OutOfMemory,
    Kind::Recompile,
    Kind::LateCall,
];

/// None if the findings show no sign of a gate.
pub fn gate_of(
    findings: &[Finding],
    seen: &WatchMeasurements,
    checkout: &Checkout,
) -> Option<Gate> {
    let errors = || findings.iter().filter(|finding| finding.severity == Severity::Error);
    let has_baseline = findings.iter().any(|finding| finding.is_accepted().is_some());
    if !has_baseline && !errors().any(|finding| WARNINGS.contains(&finding.kind)) {
        return None;
    }
    let has_warning = |kind| {
        findings.iter().any(|finding| (finding.kind, finding.severity) == (kind, Severity::Warning))
    };
    let fail_on = BTreeSet::from_iter(
        errors().map(|finding| finding.kind).filter(|&kind| !has_warning(kind)),
    );

    let new = findings.iter().filter(|finding| finding.is_accepted() == Some(false));
    let new: Vec<_> = new.filter_map(|finding| Some(finding.location()?.key())).collect();
    let folders = Checkout { links: checkout.links.clone(), ..Checkout::at(&seen.folder) };
    let mut accepted = keys::occurrences(findings, &seen.lines, &folders);
    accepted.retain(|occurrence| match occurrence.source {
        Source::Finding(index) => findings[index].is_accepted() == Some(true),
        Source::Line(_) => occurrence.location.as_ref().is_none_or(|place| !new.contains(place)),
    });
    Some(Gate {
        fail_on: fail_on.into_iter().map(name_of).collect(),
        baseline: has_baseline.then(|| Baseline::default().updated(&accepted, true).render()),
        folders: Vec::from_iter(seen.folder.clone()),
        files: Vec::new(),
    })
}
