//! Calls and result codes that the simulated driver lacks, from a driver that does as it is told.

use super::*;
use crate::support::{findings, only_error};

const SOURCE: &str = "tests/programs/scripted.c";

fn build() -> Scratch {
    let scratch = Scratch::new();
    let script = "cc -shared -fPIC \"$0\"/scripted_driver.c -o libcuda.so.1 &&
        cc -std=gnu11 -g \"$0\"/scripted.c -o program -ldl";
    let mut command = Command::new("sh");
    command.args(["-c", script, &format!("{ROOT}/tests/programs")]).current_dir(&scratch.0);
    assert!(command.status().unwrap().success());
    scratch
}

/// `calls` are words of the form CALL=RESULT.
#[track_caller]
fn run(scratch: &Scratch, options: &str, calls: &str, status: i32) -> Value {
    let words = Vec::from_iter(["./program", "cuInit=0"].into_iter().chain(calls.split(' ')));
    let outcome = Running::start(&mut scratch.watch(options, &words)).finish();
    assert_eq!(outcome.status.code(), Some(status), "{calls}: {}", outcome.stderr);
    scratch.report()
}

#[test]
fn each_code_that_ends_a_context_is_a_device_error_and_others_are_not() {
    let scratch = build();
    let wait = |code: u32, status| {
        let calls = format!("cuLaunchKernel=0 cuStreamSynchronize={code}");
        run(&scratch, "--error-exitcode 9", &calls, status)
    };
    for code in [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911] {
        let report = wait(code, 9);
        let finding = only_error(&report);
        assert!(finding["kind"] == "device-error" && finding["evidence"]["code"] == code);
    }
    for code in [701, 720] {
        assert!(findings(&wait(code, 0), "error").is_empty());
    }
}

#[test]
fn a_hang_is_seen_in_calls_that_seldom_block() {
    let scratch = build();
    for symbol in [
        "cuCtxSetFlags",
        "cuFuncSetAttribute",
        "cuGreenCtxCreate",
        "cuMemcpyBatchAsync_v2",
        "cuMulticastBindMem",
    ] {
        let calls = format!("cuLaunchKernel=0 {symbol}=-1");
        let report = run(&scratch, "--hang-timeout 0.3 --kill-on-hang", &calls, 124);
        let thread = &only(&report, "hang")["threads"][0];
        assert_eq!(thread["call"], symbol.trim_end_matches("_v2"));
        expect_at(thread, SOURCE, "calls");
    }
}

#[test]
fn a_capture_errors_advice_follows_its_code() {
    let scratch = build();
    let cases = [
        ("cuStreamEndCapture=904", "never joined"),
        ("cuLaunchKernel=906 cuStreamEndCapture=901", "non-blocking stream"),
        ("cuStreamEndCapture=908", "relaxed mode"),
    ];
    for (calls, own) in cases {
        let report = run(&scratch, "", &format!("cuStreamBeginCapture_v2=0 {calls}"), 0);
        let remedy = only(&report, "capture-conflict")["remedy"].as_str().unwrap();
        for (_, advice) in cases {
            assert_eq!(remedy.contains(advice), advice == own, "{calls}: {remedy}");
        }
    }
}
