//! `info`, the choice of devices, and machines that are not set up for CUDA.

use std::fs;

use crate::support::{list, only_error, report, report_of, tool};

const COMMANDS: [&str; 5] = ["info", "latch", "soak", "calls", "hazards"];

#[test]
fn with_no_driver_the_report_is_valid_and_points_to_the_simulator() {
    // The loader stops at a file that is no library, so this holds on a machine with a driver too.
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libcuda.so.1"), "").unwrap();
    for command in COMMANDS {
        let report = report_of(tool(command).env("LD_LIBRARY_PATH", folder.path()), 3);
        assert_eq!((&report["verdict"], &report["simulated"]), (&"error".into(), &false.into()));
        assert_eq!(only_error(&report)["evidence"]["cause"], "no-driver");
        assert!(only_error(&report)["remedy"].as_str().unwrap().contains("--simulate"));
    }
}

#[test]
fn each_obstacle_has_its_own_cause_and_cure_in_every_command() {
    let causes = [
        "no-device",
        "stub-library",
        "driver-mismatch",
        "exclusive-mode",
        "prohibited-mode",
        "out-of-memory",
        "old-gpu",
        "old-driver",
    ];
    for (command, cause) in
        COMMANDS.into_iter().flat_map(|command| causes.map(|cause| (command, cause)))
    {
        let report = report(&format!("{command} --simulate={cause}"), 3);
        let error = only_error(&report);
        assert_eq!((&error["kind"], &error["evidence"]["cause"]), (&"setup".into(), &cause.into()));
        assert_ne!(error["remedy"], "");
    }
}

#[test]
fn a_start_up_that_hangs_fails_at_the_init_timeout() {
    for command in COMMANDS {
        let report = report(&format!("{command} --simulate=init-hang --init-timeout 1"), 1);
        assert_eq!(only_error(&report)["evidence"]["cause"], "start-up");
    }
}

#[test]
fn hidden_devices_are_blamed_on_the_variable() {
    let report = report_of(tool("info --simulate").env("CUDA_VISIBLE_DEVICES", ""), 3);
    assert!(only_error(&report)["remedy"].as_str().unwrap().contains("CUDA_VISIBLE_DEVICES"));
}

#[test]
fn devices_are_chosen_by_index_range_uuid_and_pci_address() {
    for (choice, expected) in [
        ("", vec![0, 1, 2, 3]),
        ("-d 2", vec![2]),
        ("-d 3,0-1 -d 1", vec![0, 1, 3]),
        ("-d GPU-5102", vec![2]),
        ("-d 04:00.0", vec![3]),
    ] {
        let report = report(&format!("info --simulate --simulate-gpus 4 {choice}"), 0);
        let indices: Vec<_> = list(&report["devices"])
            .iter()
            .map(|device| device["index"].as_u64().unwrap())
            .collect();
        assert_eq!(indices, expected, "{choice}");
        assert_eq!(list(&report["measurements"]["startups"]).len(), expected.len());
    }
}

#[test]
fn a_device_that_is_missing_or_ambiguous_is_not_guessed() {
    for (choice, cause) in [
        ("2", "unknown-device"),
        ("0-2", "unknown-device"),
        ("GPU-ff", "unknown-device"),
        ("GPU-51", "ambiguous-device"),
    ] {
        let report = report(&format!("latch --simulate --simulate-gpus 2 --device {choice}"), 3);
        assert_eq!(only_error(&report)["evidence"]["cause"], cause, "{choice}");
    }
}

#[test]
fn work_that_a_watchdog_would_kill_is_refused() {
    assert_eq!(
        only_error(&report("soak --simulate=watchdog --work 3s", 3))["evidence"]["cause"],
        "watchdog"
    );
}
