//! Gauges in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::report::text;

const PREFIX: &str = "gpu_streamdiag_";

/// A metric's name without the prefix, and its help. Both are a public interface: node_exporter
/// drops a metric whose help differs between two files.
pub type Metric = (&'static str, &'static str);
pub type Labels<'a> = &'a [(&'a str, &'a str)];

pub struct Sheet {
    /// The labels that every series has.
    common: String,
    series: BTreeMap<Metric, BTreeMap<String, f64>>,
}

impl Sheet {
    pub fn new(common: Labels) -> Self {
        Self { common: written(common).join(","), series: BTreeMap::new() }
    }

    /// A series may appear only once, so of two values the larger is kept.
    pub fn set(&mut self, metric: Metric, labels: Labels, value: f64) {
        self.put(metric, labels, value, f64::max);
    }

    pub fn add(&mut self, metric: Metric, labels: Labels, count: u64) {
        self.put(metric, labels, count as f64, |a, b| a + b);
    }

    pub fn flag(&mut self, metric: Metric, labels: Labels, value: bool) {
        self.set(metric, labels, u8::from(value).into());
    }

    fn put(&mut self, metric: Metric, labels: Labels, value: f64, merge: fn(f64, f64) -> f64) {
        let labels = [vec![self.common.clone()], written(labels)].concat().join(",");
        let series = self.series.entry(metric).or_default().entry(labels);
        series.and_modify(|known| *known = merge(*known, value)).or_insert(value);
    }

    pub fn finish(self) -> String {
        let mut text = String::new();
        for ((name, help), series) in self.series {
            let _ = writeln!(text, "# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} gauge");
            for (labels, value) in series {
                // A change of unit leaves digits beyond the nanosecond.
                let value = if value.abs() < 1e6 { (value * 1e9).round() / 1e9 } else { value };
                let _ = writeln!(text, "{PREFIX}{name}{{{labels}}} {value}");
            }
        }
        text
    }
}

fn written(labels: Labels) -> Vec<String> {
    let escaped = |value| text::plain(value).replace('\\', "\\\\").replace('"', "\\\"");
    let present = labels.iter().filter(|(_, value)| !value.is_empty());
    present.map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect()
}
