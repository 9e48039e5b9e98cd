//! A seeded campaign: a simulated fault or a signal at a random point of each command.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::support::{Running, list, parse_report, signal, tool};

const RUNS: usize = 240;
const AT_ONCE: usize = 4;

/// Each command, how many kernels it is sure to launch, and the list that a pass must fill.
const COMMANDS: [(&str, u32, &str, usize); 8] = [
    ("latch --repeat 30", 30, "/runs/0/contract", 11),
    ("latch --repeat 5 --call event-create,mem-alloc", 5, "/runs/0/host_calls", 8),
    ("soak -n 300 --wait all", 2400, "/runs", 8),
    ("soak -n 900 --wait callback,hybrid --threads 2 --streams 2", 1800, "/runs", 2),
    ("check --simulate-gpus 2", 13, "/results", 2),
    ("calls event-record mem-free graph-launch", 1, "/runs/0/calls", 3),
    ("hazards finalizer-free", 1, "/runs/0/hazards", 1),
    ("info --simulate-gpus 3", 0, "/startups", 3),
];
const FAULTS: [&str; 7] =
    ["hang", "gpu-hang", "no-start", "stale-result", "device-error", "unknown-code", "crash"];

#[derive(Clone, Debug)]
enum Mishap {
    /// A fault, and how far into the launches it strikes.
    Fault(&'static str, f64),
    /// A signal, and after how many milliseconds it is sent.
    Signal(i32, u64),
    KillWorker(u64),
}

fn mishaps() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        3 => (select(&FAULTS[..]), 0.0..1.0).prop_map(|(fault, at)| Mishap::Fault(fault, at)),
        3 => (select(&[SIGINT, SIGTERM, SIGHUP, SIGKILL][..]), 0..300u64).prop_map(|(number, ms)| Mishap::Signal(number, ms)),
        1 => (0..300u64).prop_map(Mishap::KillWorker),
    ]
}

#[test]
fn no_mishap_causes_a_hang_a_panic_a_false_pass_or_a_leftover() {
    let mut runner = TestRunner::deterministic();
    let mut draw = |run| (run % COMMANDS.len(), mishaps().new_tree(&mut runner).unwrap().current());
    let trials: Vec<_> = (0..RUNS).map(&mut draw).collect();
    thread::scope(|scope| {
        for share in trials.chunks(RUNS / AT_ONCE) {
            scope.spawn(|| share.iter().for_each(|(command, mishap)| survive(*command, mishap)));
        }
    });
}

fn survive(command: usize, mishap: &Mishap) {
    let (command, launches, results, complete) = COMMANDS[command];
    let simulate = match *mishap {
        Mishap::Fault(..) if launches == 0 => "--simulate=init-hang --init-timeout 0.3".into(),
        Mishap::Fault(fault, at) => format!(
            "--simulate={fault}@{} --hang-timeout 0.3",
            1 + (at * f64::from(launches)) as u32
        ),
        _ => "--simulate".into(),
    };
    let case = format!("{command} {simulate}: {mishap:?}");
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(
        tool(&format!("{command} {simulate} --json -o report.json")).current_dir(&folder),
    );
    if let Mishap::Signal(_, ms) | Mishap::KillWorker(ms) = *mishap {
        thread::sleep(Duration::from_millis(ms));
    }
    match *mishap {
        Mishap::Signal(number, _) => signal(running.pid(), number),
        Mishap::KillWorker(_) => {
            running.descendants().into_iter().for_each(|pid| signal(pid, SIGKILL))
        }
        Mishap::Fault(..) => {}
    }
    // This fails on a hang, and on any process that is left behind.
    let outcome = running.finish();
    assert!(
        !outcome.stderr.contains("panicked") && !outcome.stdout.contains("panicked"),
        "{case}: {outcome:#?}"
    );

    let files: Vec<_> = fs::read_dir(&folder)
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    let Some(status) = outcome.status.code() else {
        // It was killed outright, or before it had begun. Whatever it had written is whole.
        assert!(
            matches!(*mishap, Mishap::Signal(number, _) if outcome.status.signal() == Some(number)),
            "{case}"
        );
        return files.iter().filter(|text| *text != "\n").for_each(|text| drop(parse_report(text)));
    };
    assert_eq!(files, [outcome.stdout.as_str()], "{case}");

    let report = outcome.json();
    let expected = match (report["verdict"].as_str().unwrap(), mishap) {
        // On a busy machine a real stall may fail any run.
        ("fail", _) => 1,
        ("interrupted", Mishap::Signal(number, _)) => 128 + number,
        ("error", Mishap::KillWorker(_)) => 3,
        ("pass", Mishap::Signal(..) | Mishap::KillWorker(_)) => {
            assert_eq!(
                list(report["measurements"].pointer(results).unwrap()).len(),
                complete,
                "{case}"
            );
            0
        }
        _ => panic!("{case}: {report:#}"),
    };
    assert_eq!(status, expected, "{case}");
}
