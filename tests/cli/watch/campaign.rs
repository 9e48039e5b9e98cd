//! The seeded campaign, for `watch`. Its "worker" is the program.

use std::os::unix::process::ExitStatusExt;

use libc::{SIGKILL, SIGSEGV};

use super::*;
use crate::mishap::{self, Mishap, files_in};
use crate::support::parse_report;

const LAUNCHES: u32 = 30;

#[test]
fn no_mishap_causes_a_hang_a_panic_a_false_pass_or_a_leftover() {
    let built = Scratch::new();
    let program = built.compile("rounds.c", "-lcuda").0.path().join("program");
    let kernels = format!("{ROOT}/kernels/streamdiag.ptx");
    mishap::campaign(48, mishap::any(), |_, mishap| {
        survive(&[program.to_str().unwrap(), &kernels], mishap)
    });
}

fn survive(program: &[&str], mishap: &Mishap) {
    let stands_still = matches!(mishap, Mishap::Fault("hang" | "gpu-hang" | "no-start", _));
    let kill = if stands_still { "--hang-timeout 0.5 --kill-on-hang" } else { "" };
    let scratch = Scratch::new();
    let options = format!("{} {kill}", mishap.simulate(LAUNCHES));
    let outcome = mishap.befall(&mut scratch.watch(&options, program));
    let case = format!("{mishap:?}: {outcome:#?}");

    let ending = (outcome.status.code(), outcome.status.signal());
    let files = files_in(&scratch.0);
    let Some(report) = files.first().map(|text| parse_report(text)) else {
        return assert!(mishap.is_signal_that_ended(&outcome), "{case}");
    };
    assert_eq!(files.len(), 1, "{case}");

    let (expected, verdicts): (_, &[&str]) = match *mishap {
        _ if stands_still => ((Some(124), None), &["fail"]),
        Mishap::Fault("device-error", _) => ((Some(1), None), &["fail"]),
        Mishap::Fault("crash", _) => ((None, Some(SIGSEGV)), &["interrupted"]),
        // Only the program can know that these are faults, and its status is kept.
        Mishap::Fault(..) => {
            let status = &report["measurements"]["exit_code"];
            return assert!(ending.0 == Some(1) && status == 1, "{case}");
        }
        _ if outcome.status.success() => {
            assert_eq!(outcome.stdout, "done\n", "{case}");
            assert_eq!(count_of(&report, "cuLaunchKernel"), u64::from(LAUNCHES), "{case}");
            ((Some(0), None), &["pass"])
        }
        // The signal found `watch` alone, or came once the program had finished.
        Mishap::Signal(number, _) if outcome.stdout == "done\n" => {
            ((None, Some(number)), &["running", "interrupted", "pass"])
        }
        Mishap::Signal(number, _) => ((None, Some(number)), &["interrupted"]),
        Mishap::KillWorker(_) => ((None, Some(SIGKILL)), &["interrupted"]),
    };
    assert_eq!(ending, expected, "{case}");
    assert!(verdicts.contains(&report["verdict"].as_str().unwrap()), "{case}");
}
