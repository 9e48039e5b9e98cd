//! `hazards`: its verdicts follow what the driver does.

use serde_json::Value;

use crate::support::{findings, list, only_error, report, report_of, run, tool};

fn hazards(report: &Value) -> &[Value] {
    list(&report["measurements"]["runs"][0]["hazards"])
}

fn hazard<'a>(report: &'a Value, name: &str) -> &'a Value {
    hazards(report).iter().find(|hazard| hazard["name"] == name).unwrap()
}

#[test]
fn every_hazard_reproduces_and_every_cure_works_whatever_is_inherited() {
    let inherited = [
        ("CUDA_LAUNCH_BLOCKING", "1"),
        ("CUDA_MODULE_LOADING", "EAGER"),
        ("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
    ];
    let report = report_of(tool("hazards --simulate --allow-faults").envs(inherited), 0);
    assert_eq!((hazards(&report).len(), findings(&report, "info").len()), (15, 15));
    for hazard in hazards(&report) {
        assert_eq!(
            (&hazard["status"], &hazard["cure"]),
            (&"reproduced".into(), &"worked".into()),
            "{hazard:#}"
        );
    }
    let seen = |name| &hazard(&report, name)["with_trigger"];
    assert_eq!(seen("queue-full")["figures"]["depth"], 1021.0);
    assert_eq!(seen("connection-limit")["figures"]["overlapping"], 8.0);
    assert!(
        seen("lost-wakeup")["evidence"].as_str().unwrap().contains("dropped by gpu-streamdiag")
    );
}

#[test]
fn where_a_free_does_not_wait_its_hazards_do_not_reproduce() {
    for scenario in ["prompt-free", "slow-free"] {
        let report =
            report(&format!("hazards finalizer-free callback-deadlock --simulate={scenario}"), 0);
        assert_eq!(hazards(&report).len(), 2);
        for hazard in hazards(&report) {
            assert_eq!(
                (&hazard["status"], &hazard["cure"]),
                (&"not-reproduced".into(), &"not-needed".into()),
                "{scenario}"
            );
        }
    }
}

#[test]
fn a_cure_that_fails_fails_the_run() {
    let report = report("hazards finalizer-free --simulate=waiting-async-free", 1);
    assert_eq!(hazard(&report, "finalizer-free")["cure"], "failed");
    assert_eq!(only_error(&report)["evidence"]["hazard"], "finalizer-free");
}

#[test]
fn a_hazard_that_hangs_or_crashes_fails_the_run_and_spares_the_others() {
    for fault in ["hang", "crash"] {
        let report = report(
            &format!("hazards finalizer-free late-free --simulate={fault} --hang-timeout 1"),
            1,
        );
        assert_eq!(findings(&report, "error")[0]["kind"], fault);
        assert_eq!(hazard(&report, "finalizer-free")["status"], "inconclusive");
        assert_eq!(hazard(&report, "late-free")["cure"], "worked");
    }
}

#[test]
fn no_kernel_is_faulted_without_permission() {
    let report = report("hazards callback-after-error --simulate", 3);
    assert_eq!(hazard(&report, "callback-after-error")["status"], "skipped");
    assert!(only_error(&report)["detail"].as_str().unwrap().contains("--allow-faults"));
}

#[test]
fn the_capture_matrix_is_in_the_json_and_shown_with_v() {
    let report = report("hazards capture-conflict --simulate", 0);
    let cured = list(&hazard(&report, "capture-conflict")["with_cure"]["capture_matrix"]).iter();
    let breakers = cured.filter(|cell| {
        cell["mode"] == "thread-local" && cell["caller"] == "other-thread" && cell["broken"] == true
    });
    assert_eq!(breakers.map(|cell| &cell["call"]).collect::<Vec<_>>(), ["cuCtxSynchronize"]);

    let shows_matrix = |flag| {
        run(&format!("hazards CAPTURE_CONFLICT --simulate {flag}"))
            .expect(0)
            .stdout
            .contains("other-context")
    };
    assert_eq!([shows_matrix(""), shows_matrix("-v")], [false, true]);
}

#[test]
fn every_hazard_is_explained_with_no_driver_and_has_its_place_in_the_docs() {
    let listed: Value =
        serde_json::from_str(&run("hazards --list --json").expect(0).stdout).unwrap();
    assert_eq!(list(&listed["hazards"]).len(), 15);
    for name in list(&listed["hazards"]).iter().map(|hazard| hazard["name"].as_str().unwrap()) {
        let text = run(&format!("hazards --explain {name}")).expect(0).stdout;
        assert!(["Symptom", "Mechanism", "Cure"].iter().all(|part| text.contains(part)));
        assert!(include_str!("../../docs/hazards.md").contains(&format!("`{name}`")), "{name}");
    }
}
