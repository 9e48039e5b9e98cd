//! The calls of PyTorch's autograd threads belong to the line that called `backward()`.

use super::*;
use crate::support::only_error;

const BACKWARD: &str = "tests/programs/backward.py";

fn run(options: &str, scene: &str, status: i32) -> Value {
    let scratch = Scratch::new();
    scratch.with_arrays(options, &[&format!("{ROOT}/{BACKWARD}"), scene]).expect(status);
    scratch.report()
}

/// The count of waits at each line of the program, and of those that have no such line.
fn counts(scene: &str) -> (Vec<(usize, u64)>, u64) {
    let report = run("--threshold 20s", scene, 0);
    let (mut own, mut others) = (Vec::new(), 0);
    let waits = |line: &&Value| list(&line["calls"]).contains(&"cuStreamSynchronize".into());
    for line in list(&report["measurements"]["lines"]).iter().filter(waits) {
        let (place, count) = (&line["location"], line["count"].as_u64().unwrap());
        match place["file"] == format!("{ROOT}/{BACKWARD}") {
            true => own.push((place["line"].as_u64().unwrap() as usize, count)),
            false => others += count,
        }
    }
    own.sort_unstable();
    (own, others)
}

#[test]
fn each_pass_has_its_own_line_and_a_hook_has_the_hooks() {
    let expected = [("in a hook", 3), ("first", 3), ("second", 6)];
    let expected = expected.map(|(mark, count)| (marked_line(BACKWARD, mark), count));
    assert_eq!(counts("passes"), (expected.to_vec(), 0));
    let line = marked_line(BACKWARD, "on a worker that began in Python");
    assert_eq!(counts("starts_in_python"), (vec![(line, 1)], 0));
}

#[test]
fn a_kernel_of_a_pass_that_has_returned_is_at_that_pass() {
    let report = run("--hang-timeout 1 --kill-on-hang", "endless", 124);
    let root = &only_error(&report)["root"];
    assert_eq!(root["what"], "kernel");
    expect_at(root, BACKWARD, "launches");
}

#[test]
fn no_line_is_given_where_it_could_be_wrong() {
    assert_eq!(counts("other_thread"), (vec![], 2));
    assert_eq!(counts("native_caller"), (vec![], 1));
    assert_eq!(counts("two_callers"), (vec![(marked_line(BACKWARD, "alone again"), 2)], 1));
}
