//! A report taken apart: each device, and the rest.

use super::{Finding, Report, Verdict};

impl Report {
    pub fn findings_on(&self, uuid: &str) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.device.as_deref() == Some(uuid))
    }

    /// The verdict on one device, whatever became of the others.
    pub fn verdict_on(&self, uuid: &str) -> Verdict {
        let own = self.body.result(uuid).map(|result| result.verdict);
        own.unwrap_or_else(|| self.verdict_of(self.findings_on(uuid)))
    }

    /// The findings that concern none of the report's devices.
    pub fn findings_on_the_rest(&self) -> impl Iterator<Item = &Finding> {
        let device = |finding: &Finding| finding.device.as_ref().and_then(|uuid| self.device(uuid));
        self.findings.iter().filter(move |finding| device(finding).is_none())
    }

    /// The run's verdict, without what a device's verdict accounts for.
    pub fn verdict_on_the_rest(&self) -> Verdict {
        if self.devices.iter().any(|device| self.verdict_on(&device.uuid) == self.verdict) {
            self.verdict_of(self.findings_on_the_rest())
        } else {
            self.verdict
        }
    }

    fn verdict_of<'a>(&self, findings: impl Iterator<Item = &'a Finding>) -> Verdict {
        Verdict::of(findings, self.signal.is_some(), self.verdict == Verdict::Running)
    }
}
