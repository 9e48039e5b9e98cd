//! A seeded campaign: a simulated fault or a signal at a random point of each command.

use crate::mishap::{self, Mishap, files_in};
use crate::saved::{Scratch, fixture, with};
use crate::support::{Running, list, parse_report, tool};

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

#[test]
fn no_mishap_causes_a_hang_a_panic_a_false_pass_or_a_leftover() {
    mishap::campaign(240, mishap::any(), |run, mishap| survive(run % COMMANDS.len(), mishap));
}

#[test]
fn a_signal_leaves_no_half_of_a_page_that_is_made_from_saved_reports() {
    let saved = Scratch::new();
    for host in 0..60 {
        let report = with(&fixture("check-simulated"), "/host/name", format!("node{host}"));
        saved.save(&format!("{host}.json"), &report);
    }
    let run = |command: &str, folder: &Scratch| {
        let input = saved.0.path().join(if command == "report" { "0.json" } else { "" });
        let mut command = tool(&format!("{command} --html page.html"));
        command.arg(input).current_dir(&folder.0);
        command
    };
    let statuses = ["report", "compare"].map(|command| {
        (command, Running::start(&mut run(command, &Scratch::new())).finish().status)
    });
    mishap::campaign(24, mishap::signals(), |number, mishap| {
        let ((command, undisturbed), folder) = (statuses[number % 2], Scratch::new());
        let outcome = mishap.befall(&mut run(command, &folder));
        let (pages, case) = (files_in(&folder.0), format!("{command}, {mishap:?}: {outcome:#?}"));
        assert!(pages.iter().all(|page| page.trim_end().ends_with("</html>")), "{case}");
        if !mishap.is_signal_that_ended(&outcome) {
            assert_eq!((outcome.status, pages.len()), (undisturbed, 1), "{case}");
        }
    });
}

fn survive(command: usize, mishap: &Mishap) {
    let (command, launches, results, complete) = COMMANDS[command];
    let simulate = match *mishap {
        Mishap::Fault(..) if launches == 0 => "--simulate=init-hang --init-timeout 0.3".into(),
        Mishap::Fault(..) => format!("{} --hang-timeout 0.3", mishap.simulate(launches)),
        _ => mishap.simulate(launches),
    };
    let case = format!("{command} {simulate}: {mishap:?}");
    let folder = tempfile::tempdir().unwrap();
    let outcome = mishap
        .befall(tool(&format!("{command} {simulate} --json -o report.json")).current_dir(&folder));

    let files = files_in(&folder);
    let Some(status) = outcome.status.code() else {
        // It was killed outright, or before it had begun. Whatever it had written is whole.
        assert!(mishap.is_signal_that_ended(&outcome), "{case}");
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
