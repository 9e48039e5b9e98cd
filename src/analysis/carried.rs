//! What saved reports had concluded, and their evidence alone would not give again: the verdict of
//! a gate, a stall that ended before the moment at which the hosts are joined, or a failed start.

use std::collections::{BTreeMap, BTreeSet};

use crate::evidence::Frame;
use crate::report::model::{Cause, Finding, Kind, Severity};

/// A finding's kind, its place, and its cause or else its message.
type Key = (Kind, Option<Frame>, String);

/// Of the findings with one key, the worst stands for all.
#[derive(Default)]
pub struct Carried(BTreeMap<Key, Finding>);

fn key(finding: &Finding) -> Key {
    let location = finding.location().map(Frame::key);
    let cause = finding.evidence.get("cause").map(ToString::to_string);
    let cause = cause.or_else(|| location.is_none().then(|| finding.message.clone()));
    (finding.kind, location, cause.unwrap_or_default())
}

fn has(finding: &Finding, flag: &str) -> bool {
    finding.evidence.get(flag).is_some_and(|it| *it == true)
}

/// Whether the evidence of other hosts may give it another cause.
fn may_span_hosts(finding: &Finding) -> bool {
    use Kind::*;
    matches!(finding.kind, Hang | LongWait | Standstill | RankMissing | CollectiveMismatch)
}

impl Carried {
    pub fn add_report(&mut self, findings: Vec<Finding>, has_evidence: bool) {
        let is_wanted = |it: &Finding| {
            !has_evidence
                || it.severity == Severity::Error
                || it.kind == Kind::Incomplete
                || has(it, "accepted")
                || (has(it, "ended") && !it.has_cause(Cause::UnseenRanks))
        };
        findings.into_iter().filter(is_wanted).for_each(|finding| self.add(key(&finding), finding));
    }

    pub fn join(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, finding)| self.add(key, finding));
    }

    fn add(&mut self, key: Key, finding: Finding) {
        if self.0.get(&key).is_none_or(|known| finding.severity < known.severity) {
            self.0.insert(key, finding);
        }
    }

    /// Completes the findings that the joined evidence has given.
    pub fn apply(self, findings: &mut Vec<Finding>) {
        let is_error = |it: &Finding| it.severity == Severity::Error;
        let has_joint_error = findings
            .iter()
            .any(|it| is_error(it) && (may_span_hosts(it) || it.kind == Kind::Deadlock));
        let mut found = BTreeSet::new();
        for finding in findings.iter_mut() {
            let key = key(finding);
            match self.0.get(&key) {
                Some(saved) if has(saved, "accepted") => *finding = saved.clone(),
                Some(saved) => finding.severity = finding.severity.min(saved.severity),
                None => continue,
            }
            found.insert(key);
        }
        // A rank that is missed has its own cause as a member.
        let roots = findings.iter().filter(|it| is_error(it)).filter_map(|it| it.root.as_deref());
        let members = roots.flat_map(|root| &root.members).filter_map(|it| it.location.as_ref());
        let members: BTreeSet<_> = members.map(Frame::key).collect();
        let is_superseded = |it: &Finding| match it.kind {
            _ if has(it, "ended") => false,
            Kind::Deadlock => it.location().is_some_and(|it| members.contains(&it.key())),
            _ => has_joint_error && may_span_hosts(it),
        };
        let rest = self.0.into_iter().filter(|it| !found.contains(&it.0) && !is_superseded(&it.1));
        findings.extend(rest.map(|it| it.1));
    }
}
