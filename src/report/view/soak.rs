//! Rates, latencies and stalls.

use super::{Block, heading};
use crate::report::model::{Bucket, Latency, Report, SoakRun, SoakStall, name_of};
use crate::units;

const STALLS_SHOWN: usize = 5;
/// With more bars than this, the histogram has three to a decade in place of ten.
const MOST_FINE_BARS: usize = 12;

pub fn blocks(report: &Report, runs: &[SoakRun]) -> Vec<Block> {
    let of_one_device = |runs: &[SoakRun]| {
        let mut blocks = match runs {
            [run] => in_full(report, run),
            _ => side_by_side(report, runs),
        };
        blocks.extend(runs.iter().flat_map(|run| stalls(report, run)));
        blocks
    };
    runs.chunk_by(|a, b| a.device == b.device).flat_map(of_one_device).collect()
}

/// The minimum, p50, p99, p99.9, p99.99 and maximum.
fn figures(latency: &Option<Latency>) -> [String; 6] {
    latency.as_ref().map_or_else(Default::default, |l| {
        [l.min_us, l.p50_us, l.p99_us, l.p99_9_us, l.p99_99_us, l.max_us].map(units::micros)
    })
}

fn latency_table<'a>(
    title: &str,
    rows: impl IntoIterator<Item = (String, &'a Option<Latency>)>,
) -> Block {
    let rows = rows.into_iter().map(|(name, latency)| {
        let [min, p50, p99, p99_9, p99_99, max] = figures(latency);
        [name, min, p50, p99, p99_9, p99_99, max]
    });
    Block::table([title, ">min", ">p50", ">p99", ">p99.9", ">p99.99", ">max"], rows)
}

fn in_full(report: &Report, run: &SoakRun) -> Vec<Block> {
    let (rounds, elapsed) =
        (units::counted(run.iterations_completed, "round"), units::seconds(run.elapsed_s));
    let (rate, stalls) =
        (units::count(run.rate_per_s as u64), units::counted(run.stall_count, "stall"));
    let mut blocks = vec![
        heading(report, &run.device, &format!("Soak with --wait {}", name_of(run.wait))),
        Block::Line(format!(
            "{rounds} in {elapsed}: {rate} a second, {:.0}% CPU, {stalls}",
            run.cpu_percent
        )),
    ];
    if run.iterations_suspended > 0 {
        let rounds = units::counted(run.iterations_suspended, "round");
        blocks.push(Block::Line(format!("Not timed, because of a suspension: {rounds}")));
    }
    if run.latency.is_some() {
        let parts =
            [("round", &run.latency), ("launch", &run.launch_latency), ("wait", &run.wait_latency)];
        blocks.extend([
            latency_table("part", parts.map(|(name, latency)| (name.into(), latency))),
            heading(report, &run.device, "Rounds by duration (log scale)"),
            Block::Bars(bars(&run.histogram)),
        ]);
    }
    blocks
}

fn side_by_side(report: &Report, runs: &[SoakRun]) -> Vec<Block> {
    let costs = runs.iter().map(|run| {
        let cpu_us = run.cpu_percent * 1e4 * run.elapsed_s / run.iterations_completed.max(1) as f64;
        [
            name_of(run.wait),
            units::count(run.iterations_completed),
            units::count(run.rate_per_s as u64),
            format!("{:.0}%", run.cpu_percent),
            units::micros(cpu_us),
            units::count(run.stall_count),
        ]
    });
    vec![
        heading(report, &runs[0].device, "Rate and cost"),
        Block::table(["wait", ">rounds", ">rounds/s", ">CPU", ">CPU/round", ">stalls"], costs),
        heading(report, &runs[0].device, "Time for a round"),
        latency_table("wait", runs.iter().map(|run| (name_of(run.wait), &run.latency))),
    ]
}

fn stalls(report: &Report, run: &SoakRun) -> Vec<Block> {
    if run.worst_stalls.is_empty() {
        return Vec::new();
    }
    let worst = || run.worst_stalls.iter().take(STALLS_SHOWN);
    let when = worst().map(|stall| {
        [
            units::count(stall.round),
            units::millis(stall.duration_ms),
            stall.call.clone(),
            stall.at.to_string(),
        ]
    });
    let why = worst().map(|SoakStall { round, cause, parts, host, .. }| {
        let [launch, queued, running, wakeup] =
            [parts.launch_ms, parts.queued_ms, parts.running_ms, parts.wakeup_ms]
                .map(units::millis);
        let off_cpu = host.map(|host| units::millis(host.off_cpu_ms)).unwrap_or_default();
        [units::count(*round), name_of(cause), launch, queued, running, wakeup, off_cpu]
    });
    let error_ms = worst().map(|stall| stall.parts.clock_error_ms).fold(0.0, f64::max);
    let causes = run.stall_causes.iter().map(|total| {
        [
            name_of(total.cause),
            units::count(total.count),
            units::millis(total.total_ms),
            units::millis(total.max_ms),
        ]
    });
    vec![
        heading(report, &run.device, &format!("Worst stalls with --wait {}", name_of(run.wait))),
        Block::table([">round", ">took", "call", "at"], when),
        heading(
            report,
            &run.device,
            &format!("Where their time went (clocks aligned to ±{})", units::millis(error_ms)),
        ),
        Block::table(
            [">round", "cause", ">launch", ">queued", ">running", ">wake-up", ">off CPU"],
            why,
        ),
        heading(report, &run.device, "All stalls by cause"),
        Block::table(["cause", ">stalls", ">in all", ">longest"], causes),
    ]
}

fn bars(histogram: &[Bucket]) -> Vec<(String, u64)> {
    let bound = |bucket: &Bucket| {
        if histogram.len() <= MOST_FINE_BARS {
            return bucket.le_us;
        }
        let decade = 10f64.powf(bucket.le_us.log10().floor());
        [1.0, 2.0, 5.0]
            .into_iter()
            .find(|step| bucket.le_us / decade <= step + 0.01)
            .unwrap_or(10.0)
            * decade
    };
    let label = |bucket: &Bucket| format!("≤ {}", units::micros(bound(bucket)));
    let groups = histogram.chunk_by(|a, b| label(a) == label(b));
    groups
        .map(|group| {
            (label(&group[0]), group.iter().fold(0u64, |sum, b| sum.saturating_add(b.count)))
        })
        .collect()
}
