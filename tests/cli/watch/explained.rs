//! `explain` exits as `report` does, where the evidence alone would not say why.

use super::gate::SUITE;
use super::*;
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
