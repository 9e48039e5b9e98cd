//! What the seeded campaigns inflict on a run, and what must hold after any of it.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::support::{Outcome, Running, signal};

const AT_ONCE: usize = 4;
const FAULTS: [&str; 7] =
    ["hang", "gpu-hang", "no-start", "stale-result", "device-error", "unknown-code", "crash"];

#[derive(Clone, Debug)]
pub enum Mishap {
    /// A fault, and how far into the launches it strikes.
    Fault(&'static str, f64),
    /// A signal, and after how many milliseconds it is sent.
    Signal(i32, u64),
    KillWorker(u64),
}

pub fn signals() -> impl Strategy<Value = Mishap> {
    (select(&[SIGINT, SIGTERM, SIGHUP, SIGKILL][..]), 0..300u64)
        .prop_map(|(number, ms)| Mishap::Signal(number, ms))
}

pub fn any() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        3 => (select(&FAULTS[..]), 0.0..1.0).prop_map(|(fault, at)| Mishap::Fault(fault, at)),
        3 => signals(),
        1 => (0..300u64).prop_map(Mishap::KillWorker),
    ]
}

/// Calls `trial` with the number of each run, and the mishap drawn for it.
pub fn campaign(
    runs: usize,
    mishaps: impl Strategy<Value = Mishap>,
    trial: impl Fn(usize, &Mishap) + Sync,
) {
    let mut runner = TestRunner::deterministic();
    let draw = |run| (run, mishaps.new_tree(&mut runner).unwrap().current());
    let trials: Vec<_> = (0..runs).map(draw).collect();
    thread::scope(|scope| {
        for share in trials.chunks(runs / AT_ONCE) {
            scope.spawn(|| share.iter().for_each(|(run, mishap)| trial(*run, mishap)));
        }
    });
}

impl Mishap {
    /// The option that plants it in a run of this many launches.
    pub fn simulate(&self, launches: u32) -> String {
        match *self {
            Self::Fault(fault, at) => {
                format!("--simulate={fault}@{}", 1 + (at * f64::from(launches)) as u32)
            }
            _ => "--simulate".into(),
        }
    }

    /// Runs a command to its end. This fails on a hang, a panic or a process left behind.
    pub fn befall(&self, command: &mut Command) -> Outcome {
        let running = Running::start(command);
        if let Self::Signal(_, ms) | Self::KillWorker(ms) = *self {
            thread::sleep(Duration::from_millis(ms));
        }
        match *self {
            Self::Signal(number, _) => signal(running.pid(), number),
            Self::KillWorker(_) => {
                running.descendants().into_iter().for_each(|pid| signal(pid, SIGKILL))
            }
            Self::Fault(..) => {}
        }
        let outcome = running.finish();
        assert!(
            !outcome.stderr.contains("panicked") && !outcome.stdout.contains("panicked"),
            "{command:?}, {self:?}: {outcome:#?}"
        );
        outcome
    }

    pub fn is_signal_that_ended(&self, outcome: &Outcome) -> bool {
        matches!(*self, Self::Signal(number, _) if outcome.status.signal() == Some(number))
    }
}

/// The contents of every file in a folder.
pub fn files_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
}
