//! A watched program's timeline in the Trace Event format, which Perfetto opens.

use std::collections::BTreeMap;

use serde_json::json;

use super::model::{Body, Report, process_name};
use super::view;

pub fn render(report: &Report) -> String {
    let mut events = Vec::new();
    if let Body::Watch { measurements, .. } = &report.body {
        let simulated = if report.simulated { ", simulated" } else { "" };
        events.extend(measurements.processes.iter().map(|process| {
            let name = process_name(process.pid, process.rank);
            let name = format!("{name}{simulated}: {}", process.command);
            json!({"ph": "M", "name": "process_name", "pid": process.pid, "args": {"name": name}})
        }));
        let spans = measurements.timeline.iter();
        let threads: BTreeMap<_, _> = spans
            .clone()
            .filter_map(|span| Some(((span.pid, span.tid), span.thread.as_ref()?)))
            .collect();
        events.extend(threads.into_iter().map(|((pid, tid), name)| {
            json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}})
        }));
        events.extend(spans.map(|span| {
            let result = span.result.as_deref().unwrap_or("never returned");
            json!({
                "ph": "X", "cat": "cuda", "name": span.name, "pid": span.pid, "tid": span.tid,
                "ts": span.start_us, "dur": span.duration_us,
                "args": {"result": result, "location": span.location},
            })
        }));
    }
    let about = json!({"title": view::title(report), "started_at": report.started_at});
    format!("{}\n", json!({"traceEvents": events, "otherData": about}))
}
