//! `--gpu-dump`, with a program that hands in a dump as the driver would.

use super::*;
use crate::dumps::build::{Gpu, ILLEGAL_ADDRESS, Launch, pc};

const DUMPING: &str = "tests/programs/dumping.py";
const KILL: &str = "--gpu-dump --hang-timeout 1 --kill-on-hang";

fn fault_in(name: &'static str) -> Vec<u8> {
    let fault = Some((ILLEGAL_ADDRESS, Some(pc(1, 1))));
    let launches = [Launch::at(0, 0), Launch { fault, ..Launch::at(1, 2) }];
    Gpu::running(&["stamp_bystander", name], &launches).dump()
}

fn run(options: &str, scene: &str, core: &[u8]) -> (Outcome, Value) {
    let scratch = Scratch::new();
    (scratch.write("core", core).start_python(options, DUMPING, scene).finish(), scratch.report())
}

#[test]
fn a_fault_that_no_call_returned_has_its_launch_and_its_own_line() {
    let (outcome, report) = run("--gpu-dump", "fault", &fault_in("stamp_guilty"));
    let root = &only(&report, "device-error")["root"];
    assert!(root["name"] == "stamp_guilty" && root["exact"] == true, "{root:#}");
    assert!(root["source"]["line"] == 21 && report["verdict"] == "fail");
    expect_at(root, DUMPING, "guilty");
    assert!(outcome.stderr.contains("in the kernel at kernels.cu:21"), "{}", outcome.stderr);
}

#[test]
fn a_fault_that_a_call_returned_too_is_one_finding() {
    let (_, report) = run("--gpu-dump", "noticed", &fault_in("fault_guilty"));
    let finding = only(&report, "device-error");
    assert!(finding["call"] == "cuStreamSynchronize" && finding["evidence"]["code"] == 719);
    assert_eq!(finding["root"]["source"]["line"], 21);
    expect_at(&finding["root"], DUMPING, "noticed");
}

#[test]
fn a_kernel_that_matches_no_launch_is_given_no_line_of_another() {
    let (_, report) = run("--gpu-dump", "fault", &fault_in("stranger"));
    let root = &only(&report, "device-error")["root"];
    assert!(root["name"] == "stranger" && root["location"].is_null(), "{root:#}");
}

#[test]
fn a_kernel_that_two_lines_may_have_launched_is_named_but_not_exact() {
    let (_, report) = run("--gpu-dump", "crowded", &fault_in("stamp_guilty"));
    let root = &only(&report, "device-error")["root"];
    assert!(root["name"] == "stamp_guilty" && root["location"].is_null(), "{root:#}");
    assert!(root["exact"] == false && list(&root["candidates"]).len() == 2, "{root:#}");
}

#[test]
fn a_hang_in_a_graph_comes_down_to_one_kernel() {
    let core = Gpu::running(&["stamp_guilty"], &[Launch::at(0, 1)]).dump();
    let (outcome, report) = run(KILL, "hang", &core);
    outcome.expect(124);
    let (finding, root) = (only(&report, "hang"), &only(&report, "hang")["root"]);
    assert!(
        finding["message"].as_str().unwrap().starts_with("kernel stamp_guilty has been running")
    );
    assert!(root["exact"] == true && root["source"]["line"] == 11, "{root:#}");
    expect_at(root, DUMPING, "captured");
}

#[test]
fn a_hang_keeps_its_candidates_when_the_dump_does_not_settle_it() {
    let other = Gpu::running(&["stranger"], &[Launch::at(0, 1)]).dump();
    for (scene, core, said) in [
        ("hang", &other[..], "only other work running"),
        ("hang", &other[..100], "cut short"),
        ("graph", &other[..], "could not be asked"),
    ] {
        let (outcome, report) = run(KILL, scene, core);
        outcome.expect(124);
        let root = &only(&report, "hang")["root"];
        assert!(root["exact"] == false && list(&root["candidates"]).len() == 2, "{root:#}");
        assert!(report["findings"].to_string().contains(said), "{:#}", report["findings"]);
    }
}

#[test]
fn a_launcher_cannot_kill_one_hung_process_when_the_other_has_been_dumped() {
    let scratch = Scratch::new();
    scratch.write("core", Gpu::running(&["stamp_guilty"], &[Launch::at(0, 1)]).dump());
    let rank = format!("python3 {ROOT}/{DUMPING}");
    let script = format!(
        "{rank} hang & first=$!; OTHER=$first {rank} hang_and_dump_last & wait $first; kill -9 $!"
    );
    let options = "--simulate --gpu-dump --hang-timeout 3 --kill-on-hang";
    Running::start(&mut scratch.watch(options, &["sh", "-c", &script])).finish().expect(124);
    let report = scratch.report();
    assert!(of_kind(&report, "incomplete").is_empty(), "{:#}", report["findings"]);
    assert_eq!(list(&report["measurements"]["evidence"]["dumps"]).len(), 2);
}

#[test]
fn only_a_dump_that_was_begun_suggests_a_full_disk() {
    for (scene, suggests) in [("hang", true), ("graph", false)] {
        let (_, report) = run(KILL, scene, b"\x7fELF");
        assert_eq!(only(&report, "incomplete").to_string().contains("has room"), suggests);
    }
}

#[test]
fn each_rank_has_its_own_dump_beside_the_report() {
    let scratch = Scratch::new();
    scratch.write("core", fault_in("stamp_guilty")).write("out/keep", "");
    let script = format!("for r in 0 1; do RANK=$r python3 {ROOT}/{DUMPING} fault & done; wait");
    let options = "--simulate --gpu-dump -o out/report.json";
    Running::start(&mut scratch.watch(options, &["sh", "-c", &script])).finish().expect(0);
    let folder = scratch.0.path().canonicalize().unwrap().join("out");
    let report = saved_report(&folder.join("report.json"));
    assert_eq!(list(&only(&report, "device-error")["evidence"]["pids"]).len(), 2);
    let dumps = list(&report["measurements"]["evidence"]["dumps"]);
    assert_ne!(dumps[0]["rank"], dumps[1]["rank"]);
    for file in dumps.iter().map(|dump| dump["file"].as_str().unwrap()) {
        assert_eq!(std::path::Path::new(file).parent(), Some(&*folder));
        scratch.run(&format!("explain {file}")).expect(1);
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 4);
}

#[test]
fn a_dump_that_cannot_be_read_is_never_a_pass() {
    let (_, report) = run("--gpu-dump", "fault", b"\x7fELF");
    assert_eq!(only(&report, "incomplete")["severity"], "error");
}
