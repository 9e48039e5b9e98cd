//! Bad arguments, and the generated documentation.

use crate::support::{list, report, run};

#[test]
fn a_bad_argument_exits_2_and_names_the_cause() {
    for (arguments, cause) in [
        ("soak --iterations 1,5", "ambiguous"),
        ("soak --iterations -5", "negative"),
        ("soak --iterations 0", "at least 1"),
        ("soak --threads 1000", "at most 64"),
        ("soak -n 5 --duration 5", "cannot be used with"),
        ("soak --wait calback", "did you mean `callback`"),
        ("latch --timeout -1s", "negative"),
        ("latch --timeout 1000y", "longer than a year"),
        ("latch --timeout 1 --threshold 2", "less than --timeout"),
        ("latch --call mem-fre", "did you mean `mem-free`"),
        ("latch --device 3-1", "backwards"),
        ("latch --simulate=stal", "did you mean `stall`"),
        ("latch --simulate stall", "write --simulate=stall"),
        ("latch --simulate=waiting-async-free", "latch --call mem-free-async"),
        ("latch --simulate=waiting-async-free --call mem-free", "latch --call mem-free-async"),
        ("latch --simulate-gpus 2", "needs --simulate"),
        ("hazards lazy-laod", "did you mean `lazy-load`"),
        ("soak --simulate=lost-wakeup", "needs a callback wait"),
        ("latch --simulate=lost-wakeup", "needs a callback wait"),
        ("soak --simulate=early-elapsed", "needs an elapsed-time query"),
        ("soak --simulate=hang@11 -n 10", "launches enough kernels"),
        ("info --simulate=crash", "launches enough kernels"),
        ("calls --simulate=stall", "a command with a threshold"),
    ] {
        let outcome = run(arguments).expect(2);
        assert!(outcome.stderr.contains(cause), "{arguments}: {}", outcome.stderr);
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn values_are_read_as_people_write_them() {
    let settings = &report(
        "--simulate soak -n 1e3 -n 0.1k --wait SPIN --work 5µs --threshold 1m --hang-timeout 90",
        0,
    )["settings"];
    assert_eq!((&settings["iterations"], &settings["wait"][0]), (&100.into(), &"spin".into()));
    assert_eq!(
        (&settings["work_us"], &settings["threshold_ms"], &settings["hang_timeout_s"]),
        (&5.0.into(), &60_000.0.into(), &90.0.into())
    );
}

#[test]
fn every_fault_is_listed_and_has_its_place_in_the_docs() {
    let listed: serde_json::Value =
        serde_json::from_str(&run("faults --json").expect(0).stdout).unwrap();
    let names: Vec<_> =
        list(&listed["faults"]).iter().map(|fault| fault["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"lost-wakeup"));
    for name in names {
        assert!(include_str!("../../docs/simulator.md").contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn the_binary_prints_the_committed_man_pages_and_completions() {
    for (arguments, committed) in [
        ("man", include_str!("../../man/gpu-streamdiag.1")),
        ("man soak", include_str!("../../man/gpu-streamdiag-soak.1")),
        ("completions bash", include_str!("../../completions/gpu-streamdiag.bash")),
    ] {
        assert!(
            run(arguments).expect(0).stdout == committed,
            "`{arguments}` differs: run scripts/generate"
        );
    }
}

#[test]
fn an_error_shows_control_characters_and_does_not_send_them() {
    for arguments in ["soak -n", "soak --wait", "latch", ""] {
        let mut command = crate::support::tool(arguments);
        let command = command.arg("a\x07\r\x1b[2J").env("CLICOLOR_FORCE", "1");
        let stderr = crate::support::Running::start(command).finish().expect(2).stderr;
        assert!(
            stderr.contains("a\\u{7}\\r\\u{1b}[2J") && !stderr.contains(['\x07', '\r']),
            "{stderr}"
        );
    }
}
