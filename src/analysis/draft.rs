//! Findings before those with the same cause are joined.

use std::collections::{BTreeMap, BTreeSet};

use super::{lines, places};
use crate::evidence::{Frame, Times};
use crate::report::model::{Finding, Kind, Severity};
use crate::units;

/// A finding that several ranks share shows this many of their threads.
const MOST_THREADS: usize = 64;
const MOST_TESTS: usize = 8;

/// What two findings with the same cause have in common.
type Key = (Kind, Severity, Option<String>, Option<String>, Option<Frame>);

pub struct Draft {
    pub finding: Finding,
    pub times: Times,
    pub pids: BTreeSet<u32>,
    /// The place by which it is told from others of its kind.
    pub site: Option<Frame>,
}

impl Draft {
    pub fn new(finding: Finding, pid: u32, site: Option<&Frame>, times: Times) -> Self {
        Self { finding, times, pids: [pid].into(), site: site.cloned() }
    }

    /// Adds the site to the message.
    pub fn located(mut self) -> Self {
        self.finding.message += &places::at(self.site.as_ref());
        self
    }

    fn key(&self) -> Key {
        let Finding { kind, severity, call, evidence, root, .. } = &self.finding;
        // Whichever call waits for a kernel, the kernel is the cause.
        let name =
            root.as_ref().filter(|root| root.what.is_on_device()).map(|root| root.name.clone());
        let cause = evidence.get("cause").filter(|_| name.is_none()).map(ToString::to_string);
        (
            *kind,
            *severity,
            name.unwrap_or_else(|| call.clone()),
            cause,
            self.site.as_ref().map(Frame::key),
        )
    }

    fn absorb(&mut self, mut other: Self) {
        if other.times.longest > self.times.longest {
            std::mem::swap(self, &mut other);
        }
        let is_stall = matches!(
            self.finding.kind,
            Kind::Hang | Kind::Deadlock | Kind::LongWait | Kind::RankMissing
        );
        if is_stall
            && self.pids.is_disjoint(&other.pids)
            && self.finding.threads.len() < MOST_THREADS
        {
            self.finding.threads.extend(other.finding.threads);
        }
        let tests = &mut self.finding.tests;
        tests.extend(other.finding.tests);
        tests.sort();
        tests.dedup();
        tests.truncate(MOST_TESTS);
        self.times.add(other.times);
        self.pids.extend(other.pids);
    }

    pub fn finish(self) -> Finding {
        let Self { mut finding, times, pids, .. } = self;
        // Ranks that each wait once for the same collective are one event.
        let is_one_event = matches!(finding.kind, Kind::RankMissing | Kind::CollectiveMismatch)
            && times.count <= pids.len() as u64;
        if times.count > 1
            && !is_one_event
            && !matches!(finding.kind, Kind::ContextChurn | Kind::Recompile)
        {
            let processes = if pids.len() > 1 {
                format!(" in {} processes", pids.len())
            } else {
                String::new()
            };
            let total = match finding.kind {
                Kind::HiddenSync | Kind::OutOfMemory => {
                    format!(", for {} in all", units::duration(times.total))
                }
                _ => String::new(),
            };
            finding = finding.detail(format!(
                "It happened {} times{processes}{total}.",
                units::count(times.count)
            ));
        }
        finding
            .evidence("count", times.count)
            .evidence("total_ms", units::to_millis(times.total))
            .evidence("pids", Vec::from_iter(pids))
    }
}

/// Joins the drafts that have the same cause at the same place.
pub fn merge(drafts: impl Iterator<Item = Draft>) -> Vec<Finding> {
    let (mut merged, mut indices) = (Vec::<Draft>::new(), BTreeMap::<Key, usize>::new());
    for mut draft in drafts {
        lines::find_test(&mut draft.finding);
        match *indices.entry(draft.key()).or_insert(merged.len()) {
            index if index < merged.len() && draft.site.is_some() => merged[index].absorb(draft),
            _ => merged.push(draft),
        }
    }
    // Errors stay in the order in which they came, since the first is often the cause of the rest.
    merged.sort_by_key(|draft| {
        (draft.finding.severity != Severity::Error).then_some(std::cmp::Reverse(draft.times.total))
    });
    merged.into_iter().map(Draft::finish).collect()
}
