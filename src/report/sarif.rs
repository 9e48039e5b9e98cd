//! The report as SARIF 2.1.0, which puts findings on the lines of a pull request.

use std::collections::BTreeSet;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::model::{Body, Finding, Report, Severity, Verdict, name_of, paths};
use super::{text, view};
use crate::evidence::Frame;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn render(reports: &[Report]) -> String {
    let runs = Vec::from_iter(reports.iter().map(run));
    format!("{:#}\n", json!({ "$schema": SCHEMA, "version": "2.1.0", "runs": runs }))
}

fn run(report: &Report) -> Value {
    let root = match &report.body {
        Body::Watch { measurements: it, .. } => it.repository.as_ref().or(it.folder.as_ref()),
        _ => None,
    };
    let (mut rules, mut results, mut notifications) = (BTreeSet::new(), Vec::new(), Vec::new());
    for finding in report.findings.iter().filter(|it| it.severity != Severity::Info) {
        let (level, message) = (name_of(finding.severity), message(report, finding));
        let place = |frame: Option<&Frame>| location(frame?, root.map(Path::new));
        // Code scanning refuses a whole file for one result that has no location.
        let Some(location) = place(finding.location()) else {
            notifications.push(json!({ "level": level, "message": message }));
            continue;
        };
        let candidates = finding.root.iter().flat_map(|root| &root.candidates);
        let mut related = Vec::from_iter(candidates.filter_map(|it| place(it.location.as_ref())));
        related.iter_mut().enumerate().for_each(|(id, location)| location["id"] = id.into());
        rules.insert(name_of(finding.kind));
        results.push(json!({
            "ruleId": name_of(finding.kind),
            "level": level,
            "message": message,
            "locations": [location],
            "relatedLocations": related,
        }));
    }
    json!({
        "tool": { "driver": {
            "name": env!("CARGO_PKG_NAME"),
            "version": report.tool_version,
            "rules": Vec::from_iter(rules.iter().map(|id| json!({ "id": id }))),
        } },
        "invocations": [{
            "executionSuccessful": matches!(report.verdict, Verdict::Pass | Verdict::Fail),
            "toolExecutionNotifications": notifications,
        }],
        "results": results,
        "properties": { "verdict": report.verdict, "simulated": report.simulated },
    })
}

fn message(report: &Report, finding: &Finding) -> Value {
    let simulated = if report.simulated { " (simulated)" } else { "" };
    let headline = format!("{}{simulated}.", view::headline(report, finding));
    let parts = [&headline, &finding.detail, &finding.remedy].map(|part| text::plain(part));
    // Brackets would make a link.
    let text = parts.join(" ").replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text })
}

fn location(frame: &Frame, root: Option<&Path>) -> Option<Value> {
    let (file, line) = (frame.file.as_deref()?, frame.line.filter(|&line| line > 0)?);
    let uri = match paths::within(file, root.as_slice()) {
        Some(path) => utf8_percent_encode(&path, ESCAPED).to_string(),
        None => format!("file://{}", utf8_percent_encode(file, ESCAPED)),
    };
    let physical = json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": line } });
    Some(json!({ "physicalLocation": physical }))
}
