//! Whatever a report holds stays text in every format.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::Value;

use crate::saved::{Scratch, fixture, fixtures, load, with};
use crate::support::{Running, SCHEMA, parse_report, tool};

const HOSTILE: &str = "<b x='\">]]>&amp;\\\n\r\x1b[2J\u{9b}\u{202e}\u{ffff}\0é";
const ALL_FILES: &str = "-o out.json --junit out.xml --prometheus out.prom --html out.html";

/// A copy in which each leaf is replaced, wherever the schema allows it.
fn spoiled(report: &Value, replace: impl Fn(&Value) -> Option<Value>) -> Value {
    let mut pointers = vec![String::new()];
    let mut spoiled = report.clone();
    // Asking the schema about each of a long list's items would only be slow.
    let mut allowed = HashMap::new();
    while let Some(pointer) = pointers.pop() {
        match report.pointer(&pointer).unwrap() {
            Value::Object(fields) => {
                pointers.extend(fields.keys().map(|name| format!("{pointer}/{name}")))
            }
            Value::Array(items) => {
                pointers.extend((0..items.len()).map(|i| format!("{pointer}/{i}")))
            }
            leaf => {
                let Some(value) = replace(leaf) else { continue };
                let shape = pointer.replace(|c: char| c.is_ascii_digit(), "");
                let is_valid = || SCHEMA.is_valid(&with(report, &pointer, value.clone()));
                if *allowed.entry(shape).or_insert_with(is_valid) {
                    *spoiled.pointer_mut(&pointer).unwrap() = value;
                }
            }
        }
    }
    spoiled
}

/// The fixtures, with every field that today's schema asks for.
fn current_reports(scratch: &Scratch) -> Vec<Value> {
    let current = |path: &PathBuf| scratch.save("in", &load(path)).run("report in --json").json();
    fixtures().iter().map(current).collect()
}

/// Runs a command with every output, and returns the tables that it printed.
#[track_caller]
fn expect_only_text(scratch: &Scratch, command: &str) -> String {
    let tables = scratch.run(&format!("{command} {ALL_FILES}"));
    assert!(matches!(tables.status.code(), Some(0 | 1 | 3)), "{tables:?}");
    let brief = scratch.run(&format!("{command} --brief")).stdout;
    assert!(brief.len() <= 80 && brief.lines().count() == 1, "{brief}");
    expect_clean(scratch, &[&tables.stdout, &tables.stderr, &brief].map(String::as_str).concat());
    tables.stdout
}

/// Checks what a command printed, and the files that it wrote.
#[track_caller]
fn expect_clean(scratch: &Scratch, printed: &str) {
    let [json, xml, metrics, html] =
        ["json", "xml", "prom", "html"].map(|end| scratch.read(&format!("out.{end}")));
    for text in [printed, &json, &xml, &metrics, &html] {
        let obeyed = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(!text.contains(obeyed), "{text}");
    }
    parse_report(&json);
    let xml = roxmltree::Document::parse(&xml).unwrap();
    assert!(xml.descendants().all(|node| !node.has_tag_name("b")));
    assert!(!html.contains("<b ") && !html.contains("x='") && !html.contains("NaN%"), "{html}");
    for line in metrics.lines().filter(|line| !line.starts_with("# ")) {
        let unescaped = line.replace("\\\\", "").replace("\\\"", "");
        let outside: String = unescaped.split('"').step_by(2).collect();
        let (series, value) = outside.split_once("} ").expect(line);
        assert!(series.starts_with("gpu_streamdiag_") && value.parse::<f64>().is_ok(), "{line}");
        assert!(!series.contains(['<', '>', '\\']), "{line}");
    }
}

#[test]
fn markup_quotes_and_escapes_in_any_field_stay_text() {
    let scratch = Scratch::new();
    for report in current_reports(&scratch) {
        let is_text = |text: &&str| humantime::parse_rfc3339(text).is_err();
        let hostile =
            spoiled(&report, |leaf| leaf.as_str().filter(is_text).map(|_| HOSTILE.into()));
        let tables = expect_only_text(scratch.save("in", &hostile), "report in");
        assert!(tables.contains("\\u{1b}[2J"), "{tables}");
        assert!(scratch.read("out.html").contains("&lt;b x="));
        assert_eq!(parse_report(&scratch.read("out.json")), hostile);
        if report["command"] != "compare" {
            expect_only_text(scratch.save("good", &report), "compare good in");
            expect_only_text(&scratch, "compare good in in in");
        }
    }
}

#[test]
fn so_do_those_in_a_file_name_or_a_stray_line() {
    let (scratch, name) = (Scratch::new(), HOSTILE.replace('\0', ""));
    let report = fixture("check-hung-simulated");
    scratch.write(&format!("all/{name}.json"), format!("{name}\n{report}"));
    assert!(expect_only_text(&scratch, "compare all").contains("\\u{1b}[2J"));
    let outcome = scratch.write(&format!("bad/{name}.json"), HOSTILE).run("compare bad").expect(2);
    assert!(outcome.stderr.contains("\\u{1b}[2J") && !outcome.stderr.contains('\x1b'));
}

#[test]
fn so_do_those_in_a_programs_name_and_arguments() {
    let (scratch, name) = (Scratch::new(), HOSTILE.replace('\0', ""));
    let program = scratch.0.path().join(&name);
    symlink("/bin/sh", &program).unwrap();
    for (program, status) in [(program.clone(), 0), (program.with_extension("absent"), 127)] {
        let mut command = tool(&format!("watch --simulate {ALL_FILES} --"));
        command.arg(program).args(["-c", ":", &name]).current_dir(&scratch.0);
        let printed = Running::start(&mut command).finish().expect(status).stderr;
        expect_clean(&scratch, &printed);
        assert!(printed.contains("\\u{1b}[2J") && scratch.read("out.html").contains("&lt;b x="));
        assert_eq!(parse_report(&scratch.read("out.json"))["settings"]["program"][3], name);
    }
}

#[test]
fn absurd_numbers_break_no_format() {
    let scratch = Scratch::new();
    for report in current_reports(&scratch) {
        for (float, whole) in [(0.0, 0), (-1.0, 1), (f64::MAX, i32::MAX)] {
            let absurd = spoiled(&report, |leaf| {
                leaf.is_number().then(|| if leaf.is_f64() { float.into() } else { whole.into() })
            });
            let mut absurd = with(&absurd, "/verdict", "fail");
            absurd.as_object_mut().unwrap().remove("signal");
            expect_only_text(scratch.save("in", &absurd), "report in");
            if report["command"] != "compare" {
                expect_only_text(scratch.save("good", &report), "compare in good in good in");
            }
        }
    }
}
