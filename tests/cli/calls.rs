//! `calls`: its verdicts follow what the driver does.

use serde_json::Value;

use crate::support::{findings, list, only_error, report, run};

fn cases(report: &Value) -> &[Value] {
    list(&report["measurements"]["runs"][0]["calls"])
}

/// The names of the cases for which `field` has `value` while such a stream is held.
fn cases_with(report: &Value, held: &str, field: &str, value: impl Into<Value>) -> Vec<String> {
    let value = value.into();
    cases(report)
        .iter()
        .filter(|case| case[held][field] == value)
        .map(|case| case["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn the_whole_table_is_measured() {
    let report = report("calls --simulate", 0);
    let stalling = [
        "mem-free",
        "mem-free-small",
        "mem-free-neighbour",
        "mem-free-host",
        "mem-host-unregister",
        "module-load",
        "launch-kernel-lazy",
        "ctx-set-limit",
        "stream-create-many",
    ];
    let only_waiting = [
        "event-synchronize",
        "stream-synchronize",
        "ctx-synchronize",
        "htod-async-pageable-64m",
        "dtoh-async-pageable",
        "module-unload",
    ];
    assert_eq!(cases_with(&report, "non_blocking", "stalls_other_launches", true), stalling);
    assert_eq!(cases_with(&report, "non_blocking", "stalls_other_launches", false), only_waiting);
    assert_eq!(cases_with(&report, "non_blocking", "outcome", "returns").len(), 36);

    let mut with_blocking = cases_with(&report, "blocking", "outcome", "waits");
    with_blocking.retain(|name| {
        !stalling.contains(&name.as_str()) && !only_waiting.contains(&name.as_str())
    });
    assert_eq!(with_blocking, ["stream-synchronize-legacy", "memcpy-htod", "memcpy-dtoh"]);
}

#[test]
fn a_free_that_does_not_wait_returns_however_slow_it_is() {
    for (scenario, outcome) in
        [("healthy", "waits"), ("prompt-free", "returns"), ("slow-free", "returns")]
    {
        let report = report(&format!("calls cudaFree --simulate={scenario}"), 0);
        assert_eq!(
            cases_with(&report, "non_blocking", "outcome", outcome),
            ["mem-free"],
            "{scenario}"
        );
    }
}

#[test]
fn an_event_record_that_waits_fails_the_run() {
    let report = report("calls event-record stream-query --simulate=waiting-record", 1);
    assert_eq!(only_error(&report)["call"], "cuEventRecord");
    assert_eq!(cases_with(&report, "blocking", "outcome", "waits"), ["event-record"]);
}

#[test]
fn a_missing_call_is_unsupported_and_matters_only_when_named() {
    let all = report("calls --simulate=no-pools", 0);
    assert_eq!(
        cases_with(&all, "blocking", "outcome", "unsupported"),
        ["mem-alloc-async", "mem-free-async", "mem-pool-trim-to", "mem-free-pooled"]
    );
    for command in ["calls", "latch --threshold 4s --call"] {
        let named = report(&format!("{command} mem-alloc-async --simulate=no-pools"), 3);
        assert_eq!(only_error(&named)["evidence"]["cause"], "unsupported");
    }
}

#[test]
fn a_probe_that_hangs_or_crashes_fails_the_run() {
    for fault in ["hang", "crash"] {
        let report = report(&format!("calls --simulate={fault} --hang-timeout 1"), 1);
        assert_eq!(findings(&report, "error")[0]["kind"], fault);
    }
}

#[test]
fn the_list_needs_no_driver_and_the_table_gives_both_names_and_an_alternative() {
    let listed: Value = serde_json::from_str(&run("calls --list --json").expect(0).stdout).unwrap();
    assert_eq!(list(&listed["calls"]).len(), 51);
    let text = run("calls cuMemFree_v2 --simulate").expect(0).stdout;
    for part in ["cuMemFree", "cudaFree", "cuMemFreeAsync", "WAITS", "ms  both"] {
        assert!(text.contains(part), "{part} is missing from:\n{text}");
    }
}
