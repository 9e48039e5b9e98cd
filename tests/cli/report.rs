//! `report`, and the reading of files that it shares with `compare`.

use std::fs::File;

use serde_json::{Value, json};

use crate::saved::{Scratch, fixture, fixtures, load, with};
use crate::support::{Running, list, run, tool};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// The lines of several tasks in turn, as `srun --label` mixes them.
fn labelled(tasks: &[String]) -> String {
    let mut lines: Vec<_> = (tasks.iter().enumerate())
        .flat_map(|(task, text)| text.lines().enumerate().map(move |(row, line)| (row, task, line)))
        .collect();
    lines.sort();
    lines.iter().map(|(_, task, line)| format!("{task:2}: {line}\n")).collect()
}

/// Whether every value of `old` is in `new`, which may have more fields.
fn is_kept(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) => old.iter().all(|(name, value)| is_kept(value, &new[name])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_kept(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn every_fixture_opens_and_loses_nothing() {
    for path in fixtures() {
        let saved = load(&path);
        let status = if saved["verdict"] == "pass" { 0 } else { 1 };
        let outcome = Running::start(tool("report --json").arg(&path)).finish().expect(status);
        assert!(is_kept(&saved, &outcome.json()), "{}", path.display());
    }
}

#[test]
fn every_command_has_a_fixture() {
    let schema: Value = serde_json::from_str(&run("schema").expect(0).stdout).unwrap();
    let saved: Vec<_> = fixtures().iter().map(|path| load(path)["command"].clone()).collect();
    for body in list(&schema["oneOf"]) {
        let command = &body["properties"]["command"]["const"];
        assert!(saved.contains(command), "tests/fixtures has no report of {command}");
    }
}

#[test]
fn a_saved_run_is_rendered_as_the_run_itself_was() {
    let scratch = Scratch::new();
    let files =
        |run| format!("-o {run}.json --junit {run}.xml --prometheus {run}.prom --html {run}.html");
    let live = scratch.run(&format!("soak -n 300 --simulate=stall {}", files("live"))).expect(1);
    let again = scratch.run(&format!("report live.json {}", files("again"))).expect(1);
    assert_eq!(live.stdout, again.stdout);
    for end in ["json", "xml", "prom", "html"] {
        assert_eq!(scratch.read(&format!("live.{end}")), scratch.read(&format!("again.{end}")));
    }
}

#[test]
fn a_report_is_read_however_it_was_kept() {
    let report = with(&fixture("check-simulated"), "/host/name", "nœud-\u{1f680}");
    let report = with(&report, "/started_at", "2026-12-25T06:00:00.120Z");
    let rewritten = with(&report, "/started_at", "2026-12-25T11:30:00.12+05:30");
    let pretty = format!("{report:#}\n");
    let windows = format!("\u{feff}{}", pretty.replace('\n', "\r\n"));
    let scratch = Scratch::new();
    let expected = scratch.save("plain", &report).run("report plain --json").expect(0).json();
    for (name, content) in [
        ("compact", report.to_string().into_bytes()),
        ("rewritten", with(&rewritten, "/devices/1/index", 1.0).to_string().into_bytes()),
        ("windows", windows.clone().into_bytes()),
        ("powershell", utf16(&windows, u16::to_le_bytes)),
        ("big-endian", utf16(&windows, u16::to_be_bytes)),
        ("no-bom", utf16(&pretty, u16::to_le_bytes)),
        ("list", format!("{:#}", json!([report])).into_bytes()),
        ("srun", labelled(&[pretty]).replace('\n', "\r\n").into_bytes()),
    ] {
        let outcome = scratch.write(name, content).run(&format!("report {name} --json")).expect(0);
        assert_eq!((outcome.json(), outcome.stderr.as_str()), (expected.clone(), ""), "{name}");
    }
    for arguments in ["report --json", "report - --json"] {
        let input = File::open(scratch.0.path().join("powershell")).unwrap();
        assert_eq!(
            Running::start(tool(arguments).stdin(input)).finish().expect(0).json(),
            expected
        );
    }
}

#[test]
fn several_reports_in_one_file_are_all_shown_and_the_worst_decides() {
    let [good, bad] = ["check-simulated", "check-hung-simulated"].map(fixture);
    let scratch = Scratch::new();
    for content in [
        format!("{good}\n{bad}\n"),
        format!("{good}{bad}"),
        format!("\u{feff}{good:#}\n\u{feff}{bad:#}\n"),
        json!([good, bad]).to_string(),
        labelled(&[format!("{good:#}"), format!("{bad:#}")]),
    ] {
        let outcome = scratch.write("all", content).run("report all --brief --junit xml").expect(1);
        let verdicts: Vec<_> = outcome.stdout.lines().map(|line| &line[..4]).collect();
        assert_eq!(verdicts, ["PASS", "FAIL"]);
        assert_eq!(scratch.read("xml").matches("<testsuite ").count(), 2);
    }
    assert!(scratch.run("report all --prometheus prom").expect(2).stderr.contains("--nth"));
    assert!(scratch.run("report all --nth 3").expect(2).stderr.contains("all holds 2 reports"));
    scratch.run("report all --nth 1 --prometheus prom").expect(0);
}

#[test]
fn other_lines_are_skipped_but_not_in_silence() {
    let sweep = labelled(&[format!("{:#}", fixture("check-simulated")), "sh: not found".into()]);
    let sweep = sweep.replacen("\n", "\nsrun: error: n2: task 1: Exited with exit code 127\n", 1);
    let outcome = Scratch::new().write("sweep", sweep).run("report sweep").expect(0);
    assert!(
        outcome.stderr.contains("sweep: 2 lines outside any report, first line 2: srun: error")
    );
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_overwrites_nothing() {
    let report = fixture("check-simulated");
    let pretty = format!("{report:#}");
    let scratch = Scratch::new();
    scratch.write("kept", "earlier").save("good", &report);
    for (content, cause) in [
        (pretty[..pretty.len() / 2].into(), "truncated"),
        (Vec::new(), "it is empty"),
        (b"Verdict: PASS\n".into(), "line 1 is: Verdict: PASS"),
        (br#"{"name": "a package"}"#.into(), "not a gpu-streamdiag report"),
        (b"\n\n{\n\"a\" 1}".into(), "not valid JSON: expected `:` on line 4"),
        (b"{\"a\": \"\xb5s\"}".into(), "neither UTF-8 nor UTF-16"),
        (b"\x1f\x8b\x08\x00".into(), "compressed"),
        (with(&report, "/schema_version", 2).to_string().into(), "newer schema version 2"),
        (
            with(&report, "/started_at", "9999-12-31T23:59:59-05:00").to_string().into(),
            "not a time",
        ),
        (with(&report, "/verdict", "fine").to_string().into(), "unknown variant `fine`"),
        (format!("{{\"a\":{}", "[".repeat(100_000)).into(), "nested over 64"),
    ] {
        scratch.write("bad", content);
        for command in ["report bad", "compare good bad"] {
            let outcome = scratch.run(&format!("{command} -o kept")).expect(2);
            assert!(outcome.stderr.starts_with("error: cannot read bad: "), "{}", outcome.stderr);
            assert!(outcome.stderr.contains(cause), "{}", outcome.stderr);
            assert_eq!((outcome.stdout, scratch.read("kept")), ("".into(), "earlier".into()));
        }
    }
    for (path, cause) in
        [("absent", "No such file"), (".", "directory"), ("/dev/zero", "over 1 MiB")]
    {
        assert!(scratch.run(&format!("report {path}")).expect(2).stderr.contains(cause), "{path}");
    }
}

#[test]
fn a_truncated_report_does_not_cost_the_whole_ones() {
    let whole = format!("{:#}", fixture("check-simulated"));
    let scratch = Scratch::new();
    for (content, cause) in [
        (labelled(&[whole.clone(), whole[..200].into()]), "labelled 1, is truncated"),
        (format!("[{whole},"), "its list is truncated"),
    ] {
        let outcome = scratch.write("sweep", content).run("report sweep --brief").expect(2);
        assert!(
            outcome.stdout.starts_with("PASS") && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_field_from_a_later_release_is_no_obstacle() {
    let mut report = fixture("check-simulated");
    report["measurements"]["added_later"] = json!({ "a": [1] });
    Scratch::new().save("later", &report).run("report later").expect(0);
}

#[test]
fn a_saved_timeline_becomes_a_trace_and_a_chart() {
    let scratch = Scratch::new();
    scratch.save("watch", &fixture("watch-simulated")).save("soak", &fixture("soak-simulated"));
    scratch.run("report watch --trace trace --html html").expect(1);
    assert!(scratch.read("trace").contains("cuMemFree"));
    assert_eq!(scratch.read("html").matches("<circle").count(), 2);
    assert!(scratch.run("report soak --trace trace").expect(2).stderr.contains("no timeline"));
}
