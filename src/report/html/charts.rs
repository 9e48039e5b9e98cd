//! The latency tail, and the stalls over time.

use std::collections::BTreeMap;

use super::plot::{Axis, Plot, Range, Series};
use crate::report::model::{Body, Report, SoakRun, name_of};
use crate::report::view;
use crate::units;

/// For each name, the seconds into the run and the microseconds that something took.
type Dots = BTreeMap<String, Vec<(f64, f64)>>;

pub fn all(report: &Report) -> impl Iterator<Item = String> {
    let section = |(title, plots): (&str, Vec<Plot>)| {
        let figures: String = plots.into_iter().filter_map(Plot::render).collect();
        (!figures.is_empty())
            .then(|| format!("<h2>{title}</h2>\n<div class=\"figures\">\n{figures}</div>\n"))
    };
    let runs = report.body.soak_runs();
    let calm = !runs.is_empty() && runs.iter().all(|run| run.stall_count == 0);
    [
        ("Latency tail", tails(report, runs)),
        ("Stalls over time", vec![stalls(report, runs), slow_calls(report)]),
    ]
    .into_iter()
    .filter_map(section)
    .chain(calm.then(|| "<h2>Stalls over time</h2>\n<p>No round stalled.</p>\n".into()))
}

/// One plot with a line for each wait mode, or with several GPUs a plot for each mode.
fn tails(report: &Report, runs: &[SoakRun]) -> Vec<Plot> {
    let mut plots: BTreeMap<String, Vec<Series>> = BTreeMap::new();
    for run in runs {
        let (caption, name) = match view::device_label(report, &run.device) {
            Some(gpu) => (format!("The {} wait on each GPU", name_of(run.wait)), gpu),
            None => ("Each wait mode".into(), name_of(run.wait)),
        };
        plots.entry(caption).or_default().push(Series { name, points: tail(run) });
    }
    let plot = |(caption, series)| Plot {
        caption,
        x: Axis { title: "time for a round", range: Range::Decades, label: micros },
        y: Axis {
            title: "share of rounds that took at least this long",
            range: Range::Decades,
            label: share,
        },
        joined: true,
        series,
    };
    plots.into_iter().map(plot).collect()
}

/// A step for each bucket of the histogram, from the shortest round to the longest.
fn tail(run: &SoakRun) -> Vec<(f64, f64)> {
    let Some(latency) = &run.latency else { return Vec::new() };
    let total: f64 = run.histogram.iter().map(|bucket| bucket.count as f64).sum();
    let (mut left, mut from_us) = (total, latency.min_us);
    let mut points = Vec::new();
    for bucket in &run.histogram {
        let to_us = bucket.le_us.min(latency.max_us);
        points.extend([(from_us, left / total), (to_us, left / total)]);
        (left, from_us) = (left - bucket.count as f64, to_us);
    }
    points.dedup();
    points
}

fn stalls(report: &Report, runs: &[SoakRun]) -> Plot {
    let mut series = Dots::new();
    for run in runs {
        let place = view::device_label(report, &run.device).unwrap_or(name_of(run.wait));
        for stall in &run.worst_stalls {
            let points = series.entry(format!("{place}: {}", name_of(stall.cause))).or_default();
            points.push((
                stall.at.unix_seconds() - report.started_at.unix_seconds(),
                stall.duration_ms * 1e3,
            ));
        }
    }
    let shown: usize = series.values().map(Vec::len).sum();
    let all = runs.iter().map(|run| run.stall_count).fold(0, u64::saturating_add);
    let stalls = units::counted(all, "stall");
    let caption =
        if all > shown as u64 { format!("The longest {shown} of {stalls}") } else { stalls };
    over_time(report, caption, series)
}

/// A watched program's calls have their times only in a report made with `--trace`.
fn slow_calls(report: &Report) -> Plot {
    let mut series = Dots::new();
    if let Body::Watch { settings, measurements } = &report.body {
        for span in
            measurements.timeline.iter().filter(|s| s.duration_us > settings.threshold_ms * 1e3)
        {
            series
                .entry(span.name.clone())
                .or_default()
                .push((span.start_us / 1e6, span.duration_us));
        }
    }
    over_time(report, "Calls that passed the threshold".into(), series)
}

fn over_time(report: &Report, caption: String, series: Dots) -> Plot {
    Plot {
        caption,
        x: Axis {
            title: "seconds since the run began",
            range: Range::UpTo(report.duration_s),
            label: number,
        },
        y: Axis { title: "length of the stall", range: Range::Decades, label: micros },
        joined: false,
        series: series.into_iter().map(|(name, points)| Series { name, points }).collect(),
    }
}

fn micros(micros: f64) -> String {
    match micros {
        ..999.0 => format!("{} µs", number(micros)),
        ..999e3 => format!("{} ms", number(micros / 1e3)),
        _ => format!("{} s", number(micros / 1e6)),
    }
}

fn share(share: f64) -> String {
    match (1.0 / share).round() {
        ..2.0 => "all".into(),
        one_in @ ..1e3 => format!("1/{one_in}"),
        one_in @ ..1e6 => format!("1/{}k", one_in / 1e3),
        one_in => format!("1/{}M", one_in / 1e6),
    }
}

/// With no trailing zeros.
fn number(value: f64) -> String {
    format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').into()
}
