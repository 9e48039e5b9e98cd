//! Standard output and `-o`: closed pipes, full disks, links and hostile text.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Running, run, saved_report, shell, tool, until};

#[test]
fn a_saved_report_is_the_printed_one() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = tool("info --simulate --json -o r%r-100%%.json");
    let printed =
        Running::start(command.current_dir(&folder).env("RANK", "7")).finish().expect(0).json();
    assert_eq!(saved_report(&folder.path().join("r7-100%.json")), printed);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_run() {
    for path in ["/no/such/folder/report.json", "/tmp"] {
        let outcome = run(&format!("soak --simulate --duration 1h -o {path}")).expect(2);
        assert!(outcome.stderr.contains(&format!("cannot write {path}")), "{}", outcome.stderr);
    }
}

#[test]
fn a_link_is_written_through() {
    let folder = tempfile::tempdir().unwrap();
    symlink("real.json", folder.path().join("link.json")).unwrap();
    Running::start(tool("info --simulate -o link.json").current_dir(&folder)).finish().expect(0);
    assert!(folder.path().join("link.json").is_symlink());
    assert_eq!(saved_report(&folder.path().join("real.json"))["verdict"], "pass");
}

#[test]
fn on_a_full_disk_the_results_are_still_shown() {
    let outcome = run("info --simulate -o /dev/full").expect(2);
    assert!(outcome.stderr.contains("No space left") && outcome.stdout.contains("Verdict: PASS"));
    let outcome = Running::start(&mut shell("$0 info --simulate >/dev/full")).finish().expect(2);
    assert!(outcome.stderr.contains("cannot write to standard output"));
}

#[test]
fn a_write_that_fails_halfway_leaves_the_old_file_whole() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("report.json"), "old").unwrap();
    // One block is enough for the check at the start, and too little for the report.
    let mut limited = shell("ulimit -f 1; exec $0 info --simulate -o report.json >/dev/null");
    let outcome = Running::start(limited.current_dir(&folder)).finish().expect(2);
    assert!(outcome.stderr.contains("cannot write report.json"), "{}", outcome.stderr);
    assert_eq!(fs::read_to_string(folder.path().join("report.json")).unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_closed_pipe_does_not_change_the_verdict() {
    for (arguments, status) in
        [("info --simulate -v", 0), ("latch --simulate=early-elapsed -v", 1), ("man", 0)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let exit =
            tool(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(exit.code(), Some(status), "{arguments}");
    }
}

#[test]
fn off_a_terminal_there_is_no_colour_no_progress_and_no_wide_line() {
    for arguments in [
        "soak --simulate --wait all --duration 100ms",
        "latch --simulate --call mem-free",
        "calls --simulate",
        "calls --list",
        "hazards --simulate",
        "hazards --list",
    ] {
        let outcome = run(arguments);
        assert_eq!(outcome.stderr, "");
        assert!(outcome.stdout.lines().count() > 10 && !outcome.stdout.contains('\x1b'));
        assert_eq!(outcome.stdout.lines().find(|line| line.chars().count() > 80), None);
    }
}

#[test]
fn a_table_breaks_no_name() {
    let text = run("calls --simulate").stdout;
    for name in ["stream-synchronize-legacy", "dtoh-async-pageable-other"] {
        assert!(text.contains(name), "{text}");
    }
}

#[test]
fn text_from_the_environment_stays_text() {
    let hostile = "4\x1b[2J\nVerdict: FAIL";
    let text = Running::start(tool("info --simulate").env("CUDA_DEVICE_MAX_CONNECTIONS", hostile))
        .finish()
        .expect(0)
        .stdout;
    assert!(
        !text.contains('\x1b')
            && !text.contains("\nVerdict: FAIL")
            && text.contains("\\u{1b}[2J\\n")
    );
}

#[test]
fn on_a_terminal_a_bar_shows_the_rate_the_eta_and_the_stalls() {
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let terminal = ptsname(&screen, Vec::new()).unwrap().into_string().unwrap();
    rustix::io::ioctl_fionbio(&screen, true).unwrap();

    let script = format!(
        "TERM=xterm exec $0 soak --simulate=stall --wait block --work 1ms --duration 1h 2>{terminal}"
    );
    let _running = Running::start(&mut shell(&script));
    let (mut screen, mut drawn) = (fs::File::from(screen), Vec::new());
    until("the progress bar", || {
        let _ = std::io::Read::read_to_end(&mut screen, &mut drawn);
        ["ETA", "/s, ", " stall"]
            .iter()
            .all(|part| String::from_utf8_lossy(&drawn).contains(part))
            .then_some(())
    });
}
