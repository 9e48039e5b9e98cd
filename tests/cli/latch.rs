//! `latch`.

use serde_json::Value;

use crate::support::{findings, list, only_error, report, report_of, run, tool};

/// A threshold that a busy test machine does not reach by itself.
const CALM: &str = "--threshold 4s";

fn checks_with(report: &Value, status: &str) -> Vec<String> {
    let contract = list(&report["measurements"]["runs"][0]["contract"]).iter();
    contract
        .filter(|check| check["status"] == status)
        .map(|check| check["name"].as_str().unwrap().into())
        .collect()
}

fn stall_of<'a>(report: &'a Value, call: &str) -> &'a Value {
    let stall = findings(report, "error").into_iter().find(|finding| finding["call"] == call);
    stall.unwrap_or_else(|| panic!("no stall of {call} in {report:#}"))
}

#[test]
fn a_healthy_driver_passes_every_check_without_an_expiry() {
    let report = report(&format!("latch --simulate --repeat 20 {CALM}"), 0);
    let run = &report["measurements"]["runs"][0];
    assert_eq!((&report["verdict"], &report["simulated"]), (&"pass".into(), &true.into()));
    assert_eq!((&run["repeats_completed"], &run["expiries"]), (&20.into(), &0.into()));
    assert_eq!(checks_with(&report, "passed").len(), 11);
}

#[test]
fn the_table_shows_expected_beside_observed_and_says_simulated() {
    let text = run(&format!("latch --simulate {CALM}")).expect(0).stdout;
    let row = text.lines().find(|line| line.contains("end incomplete")).unwrap();
    assert_eq!(row.matches("NOT_READY").count(), 2);
    assert!(
        text.lines().next().unwrap().contains("simulated")
            && text.lines().last().unwrap().contains("simulated")
    );
}

#[test]
fn each_call_that_waits_is_named_and_the_contract_is_inconclusive() {
    let report = report(
        "latch --simulate --threshold 300ms --call cudaFree --call mem-free-host,CTX_SYNCHRONIZE",
        1,
    );
    for call in ["cuMemFree", "cuMemFreeHost", "cuCtxSynchronize"] {
        assert_eq!(stall_of(&report, call)["evidence"]["cause"], "waited-for-latch");
    }
    assert_eq!(checks_with(&report, "inconclusive").len(), 5);
    assert!(checks_with(&report, "violated").is_empty());
}

#[test]
fn a_slow_call_is_not_said_to_wait() {
    let report = report("latch --simulate=slow-free --call mem-free", 1);
    assert_eq!(stall_of(&report, "cuMemFree")["evidence"]["cause"], "slow");
}

#[test]
fn a_free_that_does_not_wait_passes() {
    let report = report(&format!("latch --simulate=prompt-free --call mem-free {CALM}"), 0);
    assert!(
        list(&report["measurements"]["runs"][0]["host_calls"])
            .iter()
            .any(|call| call["call"] == "cuMemFree")
    );
}

#[test]
fn with_let_expire_the_whole_blocked_time_is_a_stall_and_no_hang() {
    let report =
        report("latch --simulate --call mem-free --timeout 2 --let-expire --hang-timeout 1", 1);
    let stall = stall_of(&report, "cuMemFree");
    assert_eq!(stall["evidence"]["cause"], "waited-for-latch");
    assert!(stall["evidence"]["blocked_ms"].as_f64().unwrap() > 1500.0);
    assert_eq!(report["measurements"]["runs"][0]["expiries"], 1);
    assert!(findings(&report, "error").iter().all(|finding| finding["kind"] == "stall"));
}

#[test]
fn each_fault_gives_its_finding() {
    for (fault, kind, words) in [
        ("stall", "stall", "was slow"),
        ("hang", "hang", "never came back"),
        ("gpu-hang", "hang", "never finished"),
        ("no-start", "hang", "never started"),
        ("early-elapsed", "event-contract", "cuEventElapsedTime"),
        ("wrong-elapsed", "event-contract", "cuEventElapsedTime"),
        ("stale-result", "stale-result", "missing"),
        ("device-error", "device-error", "LAUNCH_FAILED (719)"),
        ("unknown-code", "device-error", "code 12345"),
        ("crash", "crash", "SIGSEGV"),
        ("waiting-record", "stall", "cuEventRecord waited"),
    ] {
        let report =
            report(&format!("latch --simulate={fault} --hang-timeout 1.5 --threshold 300ms"), 1);
        let found = |finding: &&Value| {
            finding["kind"] == kind && finding["message"].as_str().unwrap().contains(words)
        };
        assert!(findings(&report, "error").iter().any(found), "{fault}: {:#}", report["findings"]);
    }
}

#[test]
fn a_rare_fault_is_caught_in_its_repeat() {
    let report = report("latch --simulate=stall@7 --repeat 10 --threshold 300ms", 1);
    let run = &report["measurements"]["runs"][0];
    assert_eq!((&run["stalls"][0]["repeat"], &run["repeats_completed"]), (&7.into(), &10.into()));
}

#[test]
fn launch_blocking_is_the_environments_doing() {
    for command in
        ["latch --simulate", "latch --simulate --timeout 0.3 --let-expire", "calls --simulate"]
    {
        let report = report_of(tool(command).env("CUDA_LAUNCH_BLOCKING", "1"), 3);
        assert_eq!(only_error(&report)["evidence"]["cause"], "launch-blocking");
        assert_eq!(report["environment"]["CUDA_LAUNCH_BLOCKING"], "1");
    }
}

#[test]
fn a_latch_too_short_for_the_checks_never_passes() {
    let outcome = run("latch --simulate --timeout 1us --json");
    assert_ne!(outcome.json()["verdict"], "pass");
    assert!(checks_with(&outcome.json(), "violated").is_empty());
}

#[test]
fn a_display_watchdog_caps_the_latch_and_the_report_says_so() {
    let report = report("latch --simulate=watchdog --timeout 1h --call mem-free --let-expire", 1);
    assert_eq!(report["measurements"]["runs"][0]["expiries"], 1);
    assert!(
        findings(&report, "warning")[0]["message"].as_str().unwrap().contains("capped at 1.00 s")
    );
}

#[test]
fn a_latch_that_starts_late_gets_a_warning() {
    // The simulated neighbour's turn lasts 2.4 ms. At this threshold a busy host may add stalls.
    let late = |_| {
        let report = run("latch --simulate=gpu-shared --threshold 1ms --json").json();
        findings(&report, "warning").iter().any(|finding| finding["kind"] == "long-wait")
    };
    assert!((0..20).any(late));
}

#[test]
fn a_kernel_that_is_slow_to_let_go_is_a_stall() {
    let report = report("latch --simulate=slow-release --threshold 300ms", 1);
    assert_eq!(stall_of(&report, "cuStreamSynchronize")["evidence"]["cause"], "slow");
}
