//! The program behaves as it does alone.

use std::fs::File;

use super::*;
use crate::support::{shell, signal, state_and_group};

#[test]
fn a_pipeline_keeps_its_streams_and_its_status() {
    let scratch = Scratch::new();
    let input = File::open(scratch.write("in", "b\na\n").0.path().join("in")).unwrap();
    let script = "sort | tr a-z A-Z; yes | head -1; python3 -c 'print(6 * 7)'; exit 7";
    let outcome = Running::start(scratch.watch("", &["sh", "-c", script]).stdin(input)).finish();
    assert!(outcome.stderr.trim().starts_with("gpu-streamdiag watch"), "{}", outcome.stderr);
    assert_eq!(outcome.expect(7).stdout, "A\nB\ny\n42\n");
}

#[test]
fn on_a_terminal_the_program_reads_the_keys_and_gets_ctrl_c_once() {
    let script = format!("exec python3 {ROOT}/tests/programs/terminal.py \"$0\" watch");
    let screen = Running::start(&mut shell(&script)).finish().expect(0).stdout;
    for line in ["foreground True", "read ADA", "again None"] {
        assert!(screen.contains(line), "{screen}");
    }
}

#[test]
fn a_static_program_runs_and_the_report_says_why_nothing_was_seen() {
    let scratch = Scratch::new();
    scratch.write("static.c", "int main(void) { return 5; }");
    let script = "cc -static static.c && exec \"$0\" watch ./a.out";
    let outcome = Running::start(shell(script).current_dir(&scratch.0)).finish().expect(5);
    assert!(outcome.stderr.contains("statically linked"), "{}", outcome.stderr);
}

#[test]
fn it_inherits_the_same_signal_state_and_descriptors() {
    let show = "python3 -c \"import os; print(os.listdir('/proc/self/fd'))\"";
    let state = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for traps in ["", "trap '' HUP PIPE;"] {
        let [alone, watched] = ["", "\"$0\" watch"].map(|watch| {
            let script = format!("{traps} {watch} {show}; {watch} {state}");
            Running::start(&mut shell(&script)).finish().expect(0).stdout
        });
        assert_eq!(alone, watched);
    }
}

#[test]
fn each_signal_arrives_once_whether_sent_to_watch_or_to_the_group() {
    let scratch = Scratch::new();
    let running = scratch.start_python("-q", "tests/programs/signals.py", "");
    let mut expected = "ready\n".to_owned();
    await_text(&running, &expected);
    let pid = running.pid();
    for (to, number, name) in [
        (-pid, libc::SIGUSR1, "SIGUSR1"),
        (pid, libc::SIGTERM, "SIGTERM"),
        (pid, libc::SIGUSR1, "SIGUSR1"),
        (-pid, libc::SIGINT, "SIGINT"),
    ] {
        signal(to, number);
        expected += &format!("{name}\n");
        await_text(&running, &expected);
    }
    signal(pid, libc::SIGUSR2);
    assert_eq!(running.finish().expect(0).stderr.matches("SIG").count(), 4);
}

#[test]
fn ctrl_z_stops_the_job_and_it_resumes() {
    let scratch = Scratch::new();
    let running = scratch.start_python("", "tests/programs/signals.py", "");
    await_text(&running, "ready");
    signal(-running.pid(), libc::SIGTSTP);
    until("watch to stop", || state_and_group(running.pid()).filter(|state| state.0 == 'T'));
    signal(-running.pid(), libc::SIGCONT);
    signal(running.pid(), libc::SIGUSR2);
    running.finish().expect(0);
}

#[test]
fn the_program_runs_on_without_its_supervisor() {
    for blow in [libc::SIGKILL, libc::SIGSTOP] {
        let scratch = Scratch::new();
        let running = scratch.start_python("", SCENES, "unwatched");
        await_text(&running, "ready");
        signal(running.pid(), blow);
        scratch.write("release", "");
        await_text(&running, "ready\ndone\n");
        signal(running.pid(), libc::SIGCONT);
        running.finish();
        if blow == libc::SIGSTOP {
            let report = scratch.report();
            assert!(report["measurements"]["dropped"]["details"].as_u64() > Some(0));
            assert_eq!(only(&report, "incomplete")["severity"], "warning");
            assert_eq!(count_of(&report, "cuMemFree"), 20_002);
        }
    }
}

#[test]
fn a_kill_reaches_a_child_that_has_left_the_group() {
    let scratch = Scratch::new();
    let script = format!("(setsid sleep 1000 & echo $! >pid); python3 {ROOT}/{SCENES} polling");
    let mut command =
        scratch.watch("--simulate --hang-timeout 1 --kill-on-hang", &["sh", "-c", &script]);
    Running::start(&mut command).finish().expect(124);
    let state = state_and_group(scratch.read("pid").trim().parse().unwrap());
    assert!(state.is_none_or(|state| state.0 == 'Z'));
}

#[test]
fn what_keeps_the_program_from_starting_has_a_status_of_its_own() {
    let scratch = Scratch::new();
    scratch.write("text", "");
    for (arguments, status, cause) in [
        ("./missing", 127, "cannot run ./missing"),
        ("./text", 126, "Permission denied"),
        ("-o no/folder touch ran", 125, "cannot write no/folder"),
        ("--kill-on-hang touch ran", 2, "--hang-timeout"),
        ("--json touch ran", 2, "-o FILE"),
        ("--dump-signal KILL touch ran", 2, "cannot be caught"),
    ] {
        let outcome = scratch.run(&format!("watch {arguments}")).expect(status);
        assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    assert!(!scratch.0.path().join("ran").exists());
}
