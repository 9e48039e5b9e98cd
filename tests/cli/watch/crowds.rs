//! More calls, threads and processes than `watch` keeps one by one.

use super::native::{KILL, Native};
use super::*;
use crate::support::only_error;

const SOURCE: &str = "crowds.c";
const CROWD: u64 = 600;

#[test]
fn a_failure_is_kept_when_a_burst_has_filled_the_record() {
    let program = Native::new(SOURCE);
    let report = program.run("--error-exitcode 9", "burst", 9);
    assert!(report["measurements"]["dropped"]["details"].as_u64() > Some(0));
    assert_eq!(only(&report, "incomplete")["evidence"]["cause"], "record-full");
    assert_eq!(only_error(&report)["kind"], "invalid-free");
    program.expect_at(&only_error(&report)["threads"][0], "frees again");
}

#[test]
fn a_hang_after_600_idle_threads_is_found_and_told_in_60_lines() {
    let program = Native::new(SOURCE);
    let text = program.start(KILL, "last_thread_hangs").finish().expect(124).stderr;
    assert!(text.lines().count() <= 60, "{text}");
    let report = program.scratch.report();
    program.expect_exact_root(only_error(&report), "kernel", "never ends");
    program.expect_at(&only_error(&report)["threads"][0], "hangs");
}

#[test]
fn old_children_are_only_counted_unless_they_failed() {
    let program = Native::new(SOURCE);
    // No call is slow enough to make its process worth keeping.
    let running = program.start("--threshold 30", "children");
    program.await_report(|report| count_of(report, "cuStreamCreate") == CROWD / 2);
    program.release();
    running.finish().expect(0);
    let report = program.scratch.report();
    let listed = list(&report["measurements"]["processes"]).len() as u64;
    let omitted = report["measurements"]["omitted_processes"].as_u64().unwrap();
    assert!(omitted > 0 && listed + omitted == CROWD, "{listed} and {omitted}");
    assert_eq!(count_of(&report, "cuStreamCreate"), CROWD);
    program.expect_at(&only_error(&report)["threads"][0], "fails in the first child");
}

#[test]
fn a_trace_of_many_threads_is_cut_to_a_report_that_still_opens() {
    let program = Native::new(SOURCE);
    program.start("--trace trace.json", "busy_threads").finish().expect(0);
    // Checking this much against the schema would be slow.
    let report: Value = serde_json::from_str(&program.scratch.read("report.json")).unwrap();
    assert!(report["measurements"]["omitted_spans"].as_u64() > Some(0));
    assert_eq!(list(&report["measurements"]["timeline"]).len(), 30_000);
    let shown = program.scratch.run("report --brief report.json").expect(0).stdout;
    assert!(shown.starts_with("PASS"), "{shown}");
}
