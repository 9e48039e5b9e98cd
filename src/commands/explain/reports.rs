//! The saved reports among the files.

use std::path::Path;

use crate::analysis::ranks::join::Part;
use crate::report::model::{Body, Finding, Kind};
use crate::report::saved::{self, Notes};

#[derive(Default)]
pub struct Reports {
    pub parts: Vec<Part>,
    /// The findings that no evidence would give again.
    pub findings: Vec<Finding>,
    pub count: usize,
    pub simulated: bool,
    pub notes: Notes,
}

impl Reports {
    pub fn add(&mut self, path: &Path) {
        let (name, mut others) = (saved::name(path), Vec::new());
        saved::read(path, &mut self.notes, |line, report| {
            let (evidence, is_unfinished) = match report.body {
                Body::Watch { measurements: it, .. } => {
                    (it.evidence, it.exit_code.or(report.signal).is_none() && !it.killed_on_hang)
                }
                Body::Attach { measurements, .. } => (measurements.evidence, false),
                body => return others.push(body.command()),
            };
            self.count += 1;
            self.simulated |= report.simulated;
            let is_lost = |finding: &Finding| evidence.is_none() || finding.kind == Kind::Setup;
            self.findings.extend(report.findings.into_iter().filter(is_lost));
            let name = if line > 1 { format!("{name}, line {line},") } else { name.clone() };
            self.parts.extend(evidence.map(|job| Part { name, job: *job, is_unfinished }));
        });
        self.notes
            .skipped
            .extend(others.first().map(|command| format!("{name}: a report of {command}")));
    }
}
