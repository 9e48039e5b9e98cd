//! From one JSON document to a report, or to the reason why it is none.

use serde_json::Value;

use super::split::Document;
use crate::report::model::{Report, SCHEMA_VERSION};

/// The error continues a sentence whose subject is the document.
pub fn report(document: &Document) -> Result<Report, String> {
    let error = match serde_json::from_slice::<Report>(&document.json) {
        Ok(report) if report.schema_version == SCHEMA_VERSION => return Ok(report),
        other => other.err().as_ref().map(without_position).unwrap_or_default(),
    };
    let value: Value = serde_json::from_slice(&document.json).map_err(|error| {
        if str::from_utf8(&document.json).is_err() {
            return "is neither UTF-8 nor UTF-16; convert it with iconv".to_owned();
        }
        // A labelled document has lost its line breaks.
        let line = document.label.is_none().then(|| document.line + error.line() as u64 - 1);
        let place = line.map(|line| format!(" on line {line}")).unwrap_or_default();
        format!("is not valid JSON: {}{place}", without_position(&error))
    })?;
    let writer = value["tool_version"].as_str();
    Err(match (value["schema_version"].as_u64(), writer) {
        (Some(version), Some(writer)) if version > SCHEMA_VERSION.into() => format!(
            "has the newer schema version {version}, and this release reads version {SCHEMA_VERSION}; upgrade gpu-streamdiag to {writer} or later"
        ),
        (Some(version), None) if version > SCHEMA_VERSION.into() => {
            format!("has the newer schema version {version}, or is from another program")
        }
        (Some(1), Some(env!("CARGO_PKG_VERSION"))) => format!("is a damaged report: {error}"),
        (Some(1), Some(writer)) => {
            format!("is damaged, or needs the release that wrote it ({writer}): {error}")
        }
        _ => "is not a gpu-streamdiag report: it lacks a schema_version of 1 and a tool_version"
            .into(),
    })
}

/// The library counts lines from the start of the document, and not of the file.
fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
}
