//! From one JSON document to a report, or to the reason why it is none.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::split::Document;

use crate::report::model::{Body, Link, Report, Root, SCHEMA_VERSION, ThreadState};

/// A value takes up to 100 bytes once it is parsed. The largest report has fewer.
const HEAVIEST: usize = 3_000_000;

/// The report, and the name of a part of it that had to be left out. The error continues a
/// sentence whose subject is the document.
pub fn report(document: &Document) -> Result<(Report, Option<&'static str>), String> {
    if !document.is_whole {
        return Err("is truncated".into());
    } else if document.weight > HEAVIEST {
        return Err("holds too many values to be a gpu-streamdiag report".into());
    }
    let is_current = |report: &Report| report.schema_version == SCHEMA_VERSION;
    if let Some(report) = serde_json::from_slice(&document.json).ok().filter(is_current) {
        return Ok((report, None));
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
    if version.as_u64() > Some(SCHEMA_VERSION.into()) {
        return Err(format!(
            "has the newer schema version {version}, and this release reads version {SCHEMA_VERSION}; upgrade gpu-streamdiag"
        ));
    }
    let writer = value["tool_version"].as_str().map(str::to_owned);
    let omitted = omit_unknown_details(&mut value);
    Err(match (read::<Report>(&value), writer.as_deref()) {
        (Ok(report), _) if is_current(&report) => return Ok((report, omitted)),
        (Ok(report), _) => format!("has the unknown schema version {}", report.schema_version),
        (Err(error), Some(env!("CARGO_PKG_VERSION"))) => format!("is a damaged report: {error}"),
        (Err(error), Some(writer)) => {
            format!("is damaged, or needs the release that wrote it ({writer}): {error}")
        }
        (Err(_), None) => "is not a gpu-streamdiag report: it has no tool_version".into(),
    })
}

/// It goes through bytes, since a reader of values would be a second copy of all the report's readers.
fn read<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_json::from_slice(value.to_string().as_bytes()).map_err(|error| without_position(&error))
}

/// A later release may know kinds of wait that this one does not. The verdict and the words of each
/// finding stand without these details.
fn omit_unknown_details(report: &mut Value) -> Option<&'static str> {
    fn omit<T: DeserializeOwned>(parent: &mut Value, name: &'static str) -> Option<&'static str> {
        read::<Option<T>>(parent.get(name)?).err()?;
        parent.as_object_mut()?.remove(name).map(|_| name)
    }
    let is_unreadable = |evidence: &Value| {
        let body = json!({"command": "explain", "settings": {"paths": []}, "measurements": {"evidence": evidence}});
        !evidence.is_null() && read::<Body>(&body).is_err()
    };
    let measurements = report.get_mut("measurements").and_then(Value::as_object_mut);
    let measurements = measurements.filter(|all| all.get("evidence").is_some_and(is_unreadable));
    let mut omitted = measurements.and_then(|all| all.remove("evidence")).map(|_| "evidence");
    for finding in report.get_mut("findings").and_then(Value::as_array_mut).into_iter().flatten() {
        omitted = omitted
            .or(omit::<Root>(finding, "root"))
            .or(omit::<Vec<Link>>(finding, "chain"))
            .or(omit::<Vec<ThreadState>>(finding, "threads"));
    }
    omitted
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
