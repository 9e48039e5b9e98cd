//! From one JSON document to a report, or to the reason why it is none.

use serde::Deserialize;
use serde_json::Value;

use super::split::Document;
use crate::report::model::{Report, SCHEMA_VERSION};

/// The error continues a sentence whose subject is the document.
pub fn report(document: &Document) -> Result<Report, String> {
    let is_current = |report: &Report| report.schema_version == SCHEMA_VERSION;
    if let Some(report) = serde_json::from_slice(&document.json).ok().filter(is_current) {
        return Ok(report);
    }
    let mut value: Value = serde_json::from_slice(&document.json).map_err(|error| {
        if str::from_utf8(&document.json).is_err() {
            return "is neither UTF-8 nor UTF-16; convert it with iconv".to_owned();
        }
        // A labelled document has lost its line breaks.
        let line = document.label.is_none().then(|| document.line + error.line() as u64 - 1);
        let place = line.map(|line| format!(" on line {line}")).unwrap_or_default();
        format!("is not valid JSON: {}{place}", without_position(&error))
    })?;
    restore_integers(&mut value);
    let Some(version) = value.get("schema_version") else {
        return Err("is not a gpu-streamdiag report: it has no schema_version".into());
    };
    let writer = value["tool_version"].as_str();
    if version.as_u64() > Some(SCHEMA_VERSION.into()) {
        return Err(format!(
            "has the newer schema version {version}, and this release reads version {SCHEMA_VERSION}; upgrade gpu-streamdiag"
        ));
    }
    Err(match (Report::deserialize(&value), writer) {
        (Ok(report), _) if is_current(&report) => return Ok(report),
        (Ok(_), _) => format!("has the unknown schema version {version}"),
        (Err(error), Some(env!("CARGO_PKG_VERSION"))) => format!("is a damaged report: {error}"),
        (Err(error), Some(writer)) => {
            format!("is damaged, or needs the release that wrote it ({writer}): {error}")
        }
        (Err(_), None) => "is not a gpu-streamdiag report: it has no tool_version".into(),
    })
}

/// A store that keeps every number as a float gives 3 back as 3.0.
fn restore_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        _ => {
            let float = value.as_f64().filter(|_| value.is_f64());
            if let Some(whole) = float.filter(|&float| float as i64 as f64 == float) {
                *value = (whole as i64).into();
            }
        }
    }
}

/// The library counts lines from the start of the document, and not of the file.
fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
}
