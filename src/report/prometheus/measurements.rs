//! The metrics that depend on the command.

use super::sheet::{Metric, Sheet};
use crate::report::model::{Body, LatchRun, SoakRun, name_of};

const EXPECTED: Metric = ("expected_devices", "The value of --expect-gpus.");
const WINDOWS: Metric = ("latch_windows", "How many latch windows were completed.");
const VIOLATIONS: Metric =
    ("latch_contract_violations", "How many answers broke the event contract.");
const LATCH_STALLS: Metric = ("latch_stalls", "How many calls stalled in the latch windows.");
const LATCH_CALL: Metric =
    ("latch_call_max_seconds", "The longest that a call took in the latch windows.");
const ROUNDS: Metric = ("soak_rounds", "How many rounds were completed.");
const SOAK_STALLS: Metric = ("soak_stalls", "How many rounds stalled.");
const CPU: Metric = ("soak_cpu_ratio", "The processor time used, where 1 is one processor.");
const LATENCY: Metric =
    ("soak_round_seconds", "A percentile of the time for a round, where 100 is the longest.");

pub fn add(sheet: &mut Sheet, body: &Body) {
    body.latch_runs().iter().for_each(|run| latch(sheet, run));
    body.soak_runs().iter().for_each(|run| soak(sheet, run));
    match body {
        Body::Check { settings, .. } => {
            settings.expect_gpus.into_iter().for_each(|count| sheet.add(EXPECTED, &[], count));
        }
        Body::Calls { .. }
        | Body::Hazards { .. }
        | Body::Info { .. }
        | Body::Latch { .. }
        | Body::Soak { .. } => {}
    }
}

fn latch(sheet: &mut Sheet, run: &LatchRun) {
    let uuid = ("uuid", run.device.as_str());
    sheet.add(WINDOWS, &[uuid], run.repeats_completed);
    sheet.set(VIOLATIONS, &[uuid], run.contract.iter().fold(0.0, |sum, c| sum + c.violated as f64));
    sheet.set(LATCH_STALLS, &[uuid], run.stalls.iter().fold(0.0, |sum, s| sum + s.count as f64));
    for call in &run.host_calls {
        sheet.set(LATCH_CALL, &[uuid, ("call", &call.call)], call.max_us / 1e6);
    }
}

fn soak(sheet: &mut Sheet, run: &SoakRun) {
    let wait = name_of(run.wait);
    let [uuid, wait] = [("uuid", run.device.as_str()), ("wait", &wait)];
    sheet.add(ROUNDS, &[uuid, wait], run.iterations_completed);
    sheet.add(SOAK_STALLS, &[uuid, wait], run.stall_count);
    sheet.set(CPU, &[uuid, wait], run.cpu_percent / 100.0);
    let Some(latency) = &run.latency else { return };
    for (percentile, micros) in [
        ("50", latency.p50_us),
        ("99", latency.p99_us),
        ("99.9", latency.p99_9_us),
        ("99.99", latency.p99_99_us),
        ("100", latency.max_us),
    ] {
        sheet.set(LATENCY, &[uuid, wait, ("percentile", percentile)], micros / 1e6);
    }
}
