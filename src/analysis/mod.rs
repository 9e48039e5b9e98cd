//! From evidence to findings. Everything here is pure: no I/O, and no clock.

mod advice;
pub mod attached;
pub mod carried;
pub mod compare;
mod draft;
mod dump;
pub mod gaps;
pub mod gate;
mod graph;
mod incidents;
pub mod lines;
pub mod measurements;
pub mod places;
pub mod ranks;
mod roots;
mod rules;
mod scene;
pub mod stalls;
#[cfg(test)]
mod tests;
pub mod threads;

use std::collections::HashSet;

use crate::evidence::Job;
use crate::report::model::{Finding, Kind};

/// Everything that the evidence shows, with one finding for each cause.
pub fn findings(job: &Job) -> Vec<Finding> {
    let stalls = stalls::explain_all(job.snapshots.iter(), job.limits);
    // A call that waited for another rank is no hidden sync as well.
    let for_ranks = stalls
        .iter()
        .filter(|it| matches!(it.draft.finding.kind, Kind::RankMissing | Kind::CollectiveMismatch));
    let explained: HashSet<_> = for_ranks.flat_map(|it| it.stalls.iter().copied()).collect();
    let incidents =
        job.processes.iter().flat_map(|process| incidents::drafts(process, job.limits, &explained));
    let stalls = stalls.into_iter();
    let mut findings =
        draft::merge(dump::apply(job, stalls.map(|explained| explained.draft).chain(incidents)));
    findings.extend(ranks::findings(job, &findings));
    findings.extend(gaps::findings(job).chain(job.snapshots.iter().flat_map(attached::gaps)));
    findings.into_iter().map(lines::name_tests).collect()
}
