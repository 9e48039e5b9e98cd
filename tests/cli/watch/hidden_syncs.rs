//! What a hidden sync waited for, and when it is worth a warning.

use super::native::Native;
use super::*;
use crate::support::only_error;

const SOURCE: &str = "endings.c";

#[test]
fn a_wait_for_the_threads_own_work_is_a_note_that_a_gate_and_compare_still_see() {
    let program = Native::new(SOURCE);
    let text = program.start("", "own_work").finish().expect(0).stderr;
    assert!(text.lines().count() <= 12 && !text.contains("blocked"), "{text}");
    let report = program.scratch.report();
    let finding = only(&report, "hidden-sync");
    assert_eq!([&finding["severity"], &finding["remedy"]], ["info", ""]);
    program.expect_at(&finding["root"], "reads");
    program.expect_at(&finding["evidence"]["waited_for"], "is its own work");
    assert!(program.scratch.run("report -v report.json").stdout.contains("Time blocked, by call"));

    program.scratch.write("after.json", program.scratch.read("report.json"));
    let report = program.run("--fail-on hidden-sync", "own_work", 1);
    assert!(only_error(&report)["remedy"].as_str().unwrap().contains("Pin the host memory"));

    program.run("", "behind_own_stream", 0);
    let text = program.scratch.run("compare report.json after.json").expect(1).stdout;
    assert!(text.contains("cuMemcpyDtoHAsync"), "{text}");
}

#[test]
fn a_wait_behind_another_stream_is_a_warning_with_its_kernel() {
    let program = Native::new(SOURCE);
    for (scene, severity) in [("behind_other_stream", "warning"), ("behind_own_stream", "info")] {
        let report = program.run("", scene, 0);
        let finding = only(&report, "hidden-sync");
        assert_eq!(finding["severity"], severity);
        program.expect_at(&finding["root"], "loads");
        program.expect_at(list(&finding["chain"]).last().unwrap(), "holds up the load");
    }
}

#[test]
fn the_wait_that_delivers_a_fault_is_no_finding_of_its_own() {
    let report = Native::new(SOURCE).run("", "faults", 1);
    assert_eq!(list(&report["findings"]).len(), 1, "{:#}", report["findings"]);
    assert_eq!(only_error(&report)["kind"], "device-error");
}

#[test]
fn a_warm_up_that_hid_all_the_work_is_told_of() {
    let program = Native::new(SOURCE);
    let running = program.start("--warmup 4s", "rests");
    program.await_report(|report| report["duration_s"].as_f64() > Some(4.5));
    program.release();
    running.finish().expect(0);
    let report = program.scratch.report();
    assert!(only(&report, "incomplete")["message"].as_str().unwrap().contains("warm-up"));
}
