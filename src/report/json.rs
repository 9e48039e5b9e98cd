//! The report as one JSON document.

use std::fmt::Write;

use super::model::Report;
use super::text;

pub fn render(report: &Report) -> String {
    let json = serde_json::to_string_pretty(report).expect("a report is plain data");
    // JSON lets some characters stand in a string that a terminal would obey.
    let mut safe = String::with_capacity(json.len() + 1);
    for c in json.chars().chain(['\n']) {
        if c != '\n' && text::is_obeyed(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
