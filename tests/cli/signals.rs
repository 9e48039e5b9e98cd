//! Interruption, suspension, and the death of either process.

use std::fs;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Running, findings, only_error, parse_report, saved_report, shell, signal, until,
};

/// A run that has been under way for long enough to save its first results.
struct UnderWay {
    running: Running,
    worker: i32,
    file: PathBuf,
    _folder: TempDir,
}

fn under_way(launcher: &str, arguments: &str) -> UnderWay {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.json");
    let script = format!("exec {launcher} $0 {arguments} --json -o report.json");
    let running = Running::start(shell(&script).current_dir(&folder));
    until("results so far", || {
        let report = parse_report(&fs::read_to_string(&file).ok()?);
        (report["verdict"] == "running" && report["measurements"]["runs"][0].is_object())
            .then_some(())
    });
    UnderWay { worker: running.descendants()[0], running, file, _folder: folder }
}

/// The work keeps these tests from occupying the processors.
const SOAK: &str = "soak --simulate --wait block --work 1ms --threshold 1.5s";

fn rounds(report: &Value) -> u64 {
    report["measurements"]["iterations_completed"].as_u64().unwrap()
}

#[test]
fn each_interruption_keeps_the_results_so_far() {
    // A terminal signals the whole group, and `kill` the supervisor alone.
    for (number, whole_group) in [(SIGINT, true), (SIGTERM, false), (SIGHUP, true)] {
        let UnderWay { running, file, _folder, .. } =
            under_way("", &format!("{SOAK} --duration 1h"));
        signal(if whole_group { -running.pid() } else { running.pid() }, number);
        let report = running.finish().expect(128 + number).json();
        assert!(report["verdict"] == "interrupted" && rounds(&report) > 0);
        assert_eq!(saved_report(&file), report);
    }
}

#[test]
fn an_interruption_reaches_a_run_that_is_stuck_in_the_driver() {
    for number in [SIGINT, SIGTERM, SIGHUP] {
        let stuck = under_way("", "soak --simulate=hang --hang-timeout 1h --threshold 1.5s");
        signal(stuck.running.pid(), number);
        let report = stuck.running.finish().expect(128 + number).json();
        assert_eq!(rounds(&report), 99);
        assert_eq!(findings(&report, "warning")[0]["call"], "cuLaunchKernel");
    }
}

#[test]
fn a_failure_outranks_the_interruption() {
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(
        shell("exec $0 soak --simulate=stall --work 1ms --duration 1h --json -o r.json")
            .current_dir(&folder),
    );
    until("the failure to be saved", || {
        (parse_report(&fs::read_to_string(folder.path().join("r.json")).ok()?)["verdict"] == "fail")
            .then_some(())
    });
    signal(running.pid(), SIGINT);
    assert_eq!(running.finish().expect(1).json()["signal"], SIGINT);
}

#[test]
fn a_run_under_nohup_survives_a_hangup() {
    let survivor = under_way("nohup", &format!("{SOAK} --duration 3.5s"));
    signal(-survivor.running.pid(), SIGHUP);
    assert_eq!(survivor.running.finish().expect(0).json()["verdict"], "pass");
}

#[test]
fn time_spent_suspended_is_neither_a_stall_nor_a_hang() {
    let soak = format!("{SOAK} --duration 3.5s --hang-timeout 1.5s");
    let latch = "latch --simulate --repeat 1500 --timeout 1.8 --threshold 1.5 --hang-timeout 1.5";
    for (arguments, who) in
        [(soak.as_str(), "both"), (&soak, "worker"), (&soak, "supervisor"), (latch, "both")]
    {
        let run = under_way("", arguments);
        let target = match who {
            "worker" => run.worker,
            "supervisor" => run.running.pid(),
            _ => -run.running.pid(),
        };
        signal(target, SIGSTOP);
        thread::sleep(Duration::from_secs(2));
        signal(target, SIGCONT);
        assert_eq!(run.running.finish().expect(0).json()["verdict"], "pass", "{arguments}, {who}");
    }
}

#[test]
fn a_run_whose_only_round_was_suspended_is_no_pass() {
    let run = under_way("", "soak --simulate --wait block --work 6s -n 1");
    signal(-run.running.pid(), SIGSTOP);
    thread::sleep(Duration::from_secs(2));
    signal(-run.running.pid(), SIGCONT);
    let report = run.running.finish().expect(3).json();
    assert_eq!(only_error(&report)["evidence"]["cause"], "suspended");
}

#[test]
fn a_killed_worker_is_no_pass() {
    let run = under_way("", &format!("{SOAK} --duration 1h"));
    signal(run.worker, SIGKILL);
    let report = run.running.finish().expect(3).json();
    assert_eq!(only_error(&report)["evidence"]["cause"], "worker-killed");
    assert!(rounds(&report) > 0);
}

#[test]
fn a_killed_supervisor_leaves_no_worker_and_no_shared_memory() {
    let run = under_way("", "soak --simulate=hang --hang-timeout 1h --threshold 1.5s");
    let maps = fs::read_to_string(format!("/proc/{}/maps", run.worker)).unwrap();
    let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
    assert!(
        !shared.is_empty() && shared.iter().all(|line| line.contains("/memfd:")),
        "{shared:#?}"
    );

    signal(run.running.pid(), SIGKILL);
    // `finish` waits until the whole process group is gone.
    assert_eq!(run.running.finish().status.code(), None);
    assert_eq!(saved_report(&run.file)["verdict"], "running");
}
