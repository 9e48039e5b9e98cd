//! `soak`.

use serde_json::Value;

use crate::support::{findings, list, only_error, report, report_of, run, tool};

/// A threshold that a busy test machine does not reach by itself.
const CALM: &str = "--threshold 4s";

fn runs(report: &Value) -> &[Value] {
    list(&report["measurements"]["runs"])
}

#[test]
fn every_round_of_every_mode_is_counted_once() {
    let report =
        report(&format!("soak --simulate --wait all -n 101 --threads 2 --streams 3 {CALM}"), 0);
    assert!(runs(&report).len() >= 7);
    assert_eq!(report["measurements"]["iterations_completed"], 101 * runs(&report).len());
    for run in runs(&report) {
        let in_histogram: u64 =
            list(&run["histogram"]).iter().map(|bucket| bucket["count"].as_u64().unwrap()).sum();
        assert_eq!((&run["iterations_completed"], in_histogram), (&101.into(), 101));
        let figures = ["min_us", "p50_us", "p99_us", "p99_9_us", "p99_99_us", "max_us"]
            .map(|name| run["latency"][name].as_f64().unwrap());
        assert!(figures[0] > 0.0 && figures.is_sorted(), "{figures:?}");
    }
}

#[test]
fn more_rounds_than_the_record_holds_are_all_counted() {
    assert_eq!(
        report(&format!("soak --simulate -n 50k {CALM}"), 0)["measurements"]["iterations_completed"],
        50_000
    );
}

#[test]
fn a_duration_ends_the_soak() {
    let report = report(&format!("soak --simulate --duration 200ms {CALM}"), 0);
    assert!(runs(&report)[0]["elapsed_s"].as_f64().unwrap() >= 0.2);
    assert_eq!(report["settings"]["iterations"], Value::Null);
}

#[test]
fn the_threshold_and_the_hang_timeout_count_beyond_the_work() {
    let report = report(
        "soak --simulate --wait hybrid --work 1.5s -n 1 --threshold 1s --hang-timeout 1s",
        0,
    );
    assert!(runs(&report)[0]["latency"]["min_us"].as_f64().unwrap() >= 1.5e6);
}

#[test]
fn a_stall_is_reported_with_its_round_call_and_time() {
    let report = report("soak --simulate=stall@321 -n 1000 --threshold 400ms", 1);
    let stall = &runs(&report)[0]["worst_stalls"][0];
    assert_eq!(only_error(&report)["kind"], "stall");
    assert_eq!((&stall["round"], &stall["call"]), (&321.into(), &"cuLaunchKernel".into()));
    assert!(stall["at"].as_str() >= report["started_at"].as_str());
    assert_eq!(report["measurements"]["iterations_completed"], 1000);
}

#[test]
fn a_stall_within_the_allowance_is_a_warning() {
    let report =
        report("soak --simulate=stall -n 1000 --threshold 400ms --max-stalls 1 --fail-fast", 0);
    assert_eq!(findings(&report, "warning")[0]["kind"], "stall");
    assert_eq!(report["measurements"]["iterations_completed"], 1000);
}

#[test]
fn fail_fast_stops_at_the_first_stall_too_many() {
    let report = report(
        "soak --simulate=repeated-stall@10 -n 1000 --wait poll,spin --threshold 400ms --max-stalls 1 --fail-fast",
        1,
    );
    assert_eq!(report["measurements"]["iterations_completed"], 11);
}

#[test]
fn the_worst_stalls_are_bounded_and_sorted() {
    let report = report("soak --simulate -n 500 --threshold 1ns", 1);
    let durations: Vec<_> = list(&runs(&report)[0]["worst_stalls"])
        .iter()
        .map(|stall| -stall["duration_ms"].as_f64().unwrap())
        .collect();
    assert_eq!((&runs(&report)[0]["stall_count"], durations.len()), (&500.into(), 100));
    assert!(durations.is_sorted());
}

#[test]
fn each_fault_gives_its_finding_and_the_rounds_before_it() {
    for (fault, wait, kind, words) in [
        ("hang", "poll", "hang", "cuLaunchKernel never came back"),
        ("lost-wakeup", "callback", "lost-wakeup", "wake-up was lost"),
        ("stale-result", "spin", "stale-result", "missing"),
        ("device-error", "poll", "device-error", "719"),
        ("device-error", "callback", "device-error", "719"),
        ("unknown-code", "hybrid", "device-error", "code 12345"),
        ("crash", "poll", "crash", "SIGSEGV"),
    ] {
        let report = report(
            &format!("soak --simulate={fault} --wait {wait} -n 1000 --hang-timeout 1.5 {CALM}"),
            1,
        );
        let error = only_error(&report);
        assert!(
            error["kind"] == kind && error["message"].as_str().unwrap().contains(words),
            "{fault}: {error:#}"
        );
        assert_eq!(report["measurements"]["iterations_completed"], 99, "{fault}");
    }
}

#[test]
fn a_kernel_that_never_ends_is_no_lost_wakeup_in_any_mode() {
    for wait in ["poll", "block", "event", "callback", "hybrid"] {
        let report = report(
            &format!(
                "soak --simulate=gpu-hang --wait {wait} --threads 2 -n 1000 --hang-timeout 1 {CALM}"
            ),
            1,
        );
        assert_eq!(only_error(&report)["evidence"]["cause"], "gpu-never-finished", "{wait}");
    }
}

#[test]
fn a_hang_is_declared_at_the_hang_timeout() {
    let report = report("soak --simulate=hang -n 1000 --hang-timeout 1", 1);
    let hang =
        findings(&report, "error").into_iter().find(|finding| finding["kind"] == "hang").unwrap();
    // This is the supervisor's own count, which a busy machine cannot stretch.
    assert!((1000.0..2000.0).contains(&hang["evidence"]["blocked_ms"].as_f64().unwrap()));
}

#[test]
fn the_event_wait_checks_the_event_contract() {
    for fault in ["early-elapsed", "wrong-elapsed"] {
        let report = report(&format!("soak --simulate={fault} --wait event -n 1000 {CALM}"), 1);
        assert_eq!(only_error(&report)["kind"], "event-contract");
    }
}

#[test]
fn inherited_variables_are_named_and_fail_nothing() {
    for (name, value) in [("CUDA_LAUNCH_BLOCKING", "1"), ("CUDA_DEVICE_MAX_CONNECTIONS", "1")] {
        let report = report_of(
            tool("soak --simulate --work 300ms --streams 4 -n 4 --threshold 500ms")
                .env(name, value),
            0,
        );
        assert_eq!(findings(&report, "warning")[0]["evidence"]["variable"], name);
    }
}

#[test]
fn one_hung_gpu_costs_only_its_own_verdict() {
    let report = report(
        &format!(
            "soak --simulate=hang --simulate-gpus 3 --device all -n 500 --hang-timeout 1.5 {CALM}"
        ),
        1,
    );
    assert_eq!(only_error(&report)["device"], report["devices"][2]["uuid"]);
    assert_eq!(report["measurements"]["iterations_completed"], 500 + 500 + 99);
}

#[test]
fn the_table_has_the_tail_a_histogram_and_the_worst_stalls() {
    let text = run("soak --simulate=stall -n 1000").expect(1).stdout;
    for part in ["1,000 rounds", "p99.99", "% CPU", "█", "Worst stalls", "FAIL"] {
        assert!(text.contains(part), "{part} is missing from:\n{text}");
    }
}

#[test]
fn a_simulated_late_wake_up_strikes_whichever_waits_come_first() {
    for length in ["-n 300", "--duration 50ms"] {
        let report =
            report(&format!("soak --simulate=late-wakeup --wait poll,callback {length}"), 1);
        assert!(report["measurements"]["runs"][1]["stall_count"].as_u64() >= Some(1), "{length}");
    }
}
