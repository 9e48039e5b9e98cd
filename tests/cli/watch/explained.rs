//! `explain` exits as `report` does, where the evidence alone would not say why.

use super::gate::SUITE;
use super::*;
use crate::saved::fixture;
use crate::support::signal;

const WAITS: &str = "tests/programs/waits.py";

/// Gives the findings of `explain`, whose status must be that of `report`.
#[track_caller]
fn explained(scratch: &Scratch, status: i32) -> Value {
    scratch.run("report report.json").expect(status);
    scratch.run("explain --json report.json").expect(status).json()
}

#[test]
fn the_verdict_of_a_gate_stands() {
    let scratch = Scratch::new();
    scratch.with_arrays("--fail-on hidden-sync", &[&format!("{ROOT}/{WAITS}"), "slow"]).expect(1);
    expect_at(&only(&explained(&scratch, 1), "hidden-sync")["root"], WAITS, "slow and hidden");

    let gate = "--threshold 20s --baseline known.toml";
    scratch.write("suite.py", SUITE);
    scratch.with_arrays(&format!("{gate} --update-baseline"), &["suite.py"]).expect(0);
    assert_eq!(only(&explained(&scratch, 0), "invalid-free")["evidence"]["accepted"], true);

    scratch.write("suite.py", SUITE.replace("# clean", "arrays.item()"));
    scratch.with_arrays(gate, &["suite.py"]).expect(1);
    assert_eq!(only(&explained(&scratch, 1), "hidden-sync")["evidence"]["new"], true);
}

#[test]
fn the_reports_of_earlier_releases_are_explained_as_they_were() {
    let summary = |report: &Value| {
        let findings =
            list(&report["findings"]).iter().filter(|finding| finding["kind"] != "stale-baseline");
        let place = |finding: &Value| finding["root"]["location"]["line"].as_u64();
        let mut all = Vec::from_iter(findings.map(|finding| {
            (finding["kind"].to_string(), finding["severity"].to_string(), place(finding))
        }));
        all.sort();
        all
    };
    for name in [
        "watch-simulated",
        "watch-hang-simulated",
        "watch-late-rank-simulated",
        "watch-baseline-simulated",
        "watch-fail-on-simulated",
    ] {
        let (scratch, saved) = (Scratch::new(), fixture(name));
        scratch.write("report.json", saved.to_string());
        assert_eq!(summary(&explained(&scratch, 1)), summary(&saved), "{name}");
    }
}

#[test]
fn a_baseline_of_an_earlier_release_accepts_what_it_did() {
    let scratch = Scratch::new();
    scratch
        .write("suite.py", SUITE)
        .write("known.toml", fs::read(format!("{ROOT}/tests/fixtures/baseline.toml")).unwrap());
    scratch.with_arrays("--threshold 20s --baseline known.toml", &["suite.py"]).expect(0);
    let report = scratch.report();
    assert_eq!(
        (list(&report["findings"]).len(), &report["findings"][0]["evidence"]["accepted"]),
        (1, &true.into())
    );
}

#[test]
fn a_run_that_goes_on_or_was_interrupted_is_no_pass() {
    let scratch = Scratch::new();
    let running = scratch.start_python("", "tests/programs/idle.py", "computes");
    await_text(&running, "started");
    let has_calls = || {
        let report = serde_json::from_slice(&fs::read(scratch.0.path().join("report.json")).ok()?);
        (count_of(&report.ok()?, "cuInit") > 0).then_some(())
    };
    until("a saved report", has_calls);
    assert_eq!(only(&explained(&scratch, 3), "incomplete")["evidence"]["cause"], "stale-report");

    signal(running.pid(), libc::SIGTERM);
    running.finish();
    assert_eq!(explained(&scratch, 128 + libc::SIGTERM)["verdict"], "interrupted");
}

#[test]
fn a_stall_that_ended_on_one_host_is_kept_beside_a_hang_on_another() {
    let scratch = Scratch::new();
    let options = "--hang-timeout 0.5";
    scratch.start_python(options, "tests/programs/idle.py", "passing_wait").finish().expect(0);
    scratch.write("first.json", scratch.read("report.json"));
    let options = format!("{options} --kill-on-hang");
    scratch.start_python(&options, "tests/programs/idle.py", "long_free").finish().expect(124);
    let report = scratch.run("explain --json first.json report.json").expect(1).json();
    assert_eq!(only(&report, "long-wait")["evidence"]["ended"], true);
    assert_eq!(only(&report, "hang")["evidence"]["ended"], false);
}
