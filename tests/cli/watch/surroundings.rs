//! `watch` among shells, launchers, limits and sanitizers.

use std::collections::HashSet;

use super::*;
use crate::support::{BINARY, shell, signal, state_and_group};

#[track_caller]
fn script(scratch: &Scratch, text: &str) -> Outcome {
    Running::start(shell(text).current_dir(&scratch.0)).finish().expect(0)
}

#[test]
fn a_program_with_its_own_defaults_for_address_sanitizer_runs() {
    let scratch = Scratch::new();
    let source = "const char* __asan_default_options(void) { return \"detect_leaks=0\"; }";
    scratch.write("own.c", format!("{source}\nint main(void) {{ return 0; }}"));
    script(&scratch, "cc -fsanitize=address own.c && ./a.out && \"$0\" watch ./a.out");
    let shown = script(&scratch, "ASAN_OPTIONS=mine=1 \"$0\" watch printenv ASAN_OPTIONS").stdout;
    assert!(shown.ends_with(":mine=1\n"), "{shown}");
}

#[test]
fn a_pipe_ends_when_the_program_closes_it() {
    // The program goes on only once the reader has seen the end.
    let wait = "until [ -e ended ]; do sleep 0.05; done";
    for (close, redirect) in [("1", ""), ("7", "7>&1 >/dev/null")] {
        let watch = format!("\"$0\" watch sh -c 'exec {close}>&-; {wait}' {redirect}");
        script(&Scratch::new(), &format!("exec {watch} | {{ cat; touch ended; }}"));
    }
}

#[test]
fn a_standard_stream_that_is_closed_stays_closed() {
    for fd in 0..3 {
        script(&Scratch::new(), &format!("\"$0\" watch test ! -e /proc/self/fd/{fd} {fd}>&-"));
    }
}

#[test]
fn a_report_can_still_go_to_standard_output() {
    let outcome = script(&Scratch::new(), "\"$0\" watch -o /dev/stdout true | cat");
    assert_eq!(outcome.json()["command"], "watch");
}

#[test]
fn it_runs_under_a_limit_on_the_size_of_files() {
    let scratch = Scratch::new();
    scratch.compile("linked.c", "-lcuda");
    script(&scratch, "ulimit -f 1048576; \"$0\" watch --simulate -o report.json ./program");
    assert_eq!(count_of(&scratch.report(), "cuInit"), 1);
}

#[test]
fn a_command_under_a_simulated_watch_says_that_it_is_simulated() {
    let scratch = Scratch::new();
    for command in ["info -o in.json", "watch -o in.json true"] {
        scratch.run(&format!("watch --simulate=no-pools -- {BINARY} {command}")).expect(0);
        let report = saved_report(&scratch.0.path().join("in.json"));
        assert!(report["simulated"] == true && report["simulation"] == "no-pools", "{command}");
    }
}

#[test]
fn the_metrics_of_two_ranks_share_no_series() {
    let scratch = Scratch::new();
    script(&scratch, "for r in 0 1; do RANK=$r \"$0\" watch --prometheus %r.prom true; done");
    let [first, second] = ["0.prom", "1.prom"].map(|file| {
        let text = scratch.read(file);
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        HashSet::<String>::from_iter(samples.map(|line| line.rsplit_once(' ').unwrap().0.into()))
    });
    assert!(!first.is_empty() && first.is_disjoint(&second), "{first:?}");
}

#[test]
fn watch_stops_with_its_program_and_goes_on_whichever_of_them_is_continued() {
    for continued in ["group", "watch", "program"] {
        let scratch = Scratch::new();
        let program = ["sh", "-c", "echo $$ >pid; kill -STOP $$; exit 7"];
        let running = Running::start(&mut scratch.watch("", &program));
        until("watch to stop", || state_and_group(running.pid()).filter(|state| state.0 == 'T'));
        let target = match continued {
            "group" => -running.pid(),
            "watch" => running.pid(),
            _ => scratch.read("pid").trim().parse().unwrap(),
        };
        signal(target, libc::SIGCONT);
        running.finish().expect(7);
    }
}
