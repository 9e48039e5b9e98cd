//! The report as one JSON document.

use super::model::Report;

pub fn render(report: &Report) -> String {
    serde_json::to_string_pretty(report).expect("a report is plain data") + "\n"
}
