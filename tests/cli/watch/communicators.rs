//! The less common ways to make and use a communicator. Each faulty job has a correct twin.

use super::ranks::{finding, with_nccl};
use super::*;
use crate::support::shell;

const SOURCE: &str = "tests/programs/communicators.c";
const KILL: &str = "--hang-timeout 2 --kill-on-hang";

/// Runs a scene with `spy_driver.c` in front of the simulated driver.
#[track_caller]
fn job(options: &str, arguments: &[&str], variable: Option<&str>, status: i32) -> Value {
    let scratch = with_nccl();
    scratch.compile("communicators.c", "-pthread ./libnccl.so.2 -Wl,-rpath,. -lcuda");
    let options = format!("--threshold 30s {options}");
    let mut command = scratch.watch(&options, &[&["./program"], arguments].concat());
    command.env("LD_LIBRARY_PATH", scratch.build_spy()).envs(variable.map(|name| (name, "1")));
    Running::start(&mut command).finish().expect(status);
    scratch.report()
}

#[track_caller]
fn expect_no_finding(scene: &str, variable: Option<&str>) {
    assert_eq!(job("", &[scene], variable, 0)["findings"], serde_json::json!([]), "{scene}");
}

#[track_caller]
fn expect_rank_1_at(found: &Value, mark: &str) {
    assert_eq!(found["root"]["rank"], 1, "{found:#}");
    expect_at(&found["root"], SOURCE, mark);
}

#[track_caller]
fn expect_mismatch_only_if_faulty(scene: &str, cause: &str, mark: &str) {
    expect_no_finding(scene, None);
    let report = job("", &[scene, "faulty"], None, 0);
    expect_rank_1_at(&finding(&report, "collective-mismatch", cause), mark);
}

#[track_caller]
fn expect_late_only_if_faulty(scene: &str, variable: Option<&str>, mark: &str) {
    expect_no_finding(scene, variable);
    let found = finding(&job(KILL, &[scene, "faulty"], variable, 124), "rank-missing", "rank-late");
    expect_rank_1_at(&found, "holds");
    let place = format!("communicators.c:{}:", marked_line(SOURCE, mark));
    assert!(found["message"].as_str().unwrap().contains(&place), "{found:#}");
}

#[test]
fn a_collective_with_a_configuration_is_compared_with_its_plain_form() {
    expect_mismatch_only_if_faulty("configured", "different-root", "has a configuration");
}

#[test]
fn a_simulated_end_closes_a_group_and_counts_none_of_it() {
    expect_mismatch_only_if_faulty("simulated", "different-count", "follows an estimate");
}

#[test]
fn a_broadcast_needs_the_same_bytes_and_not_the_same_type() {
    expect_no_finding("broadcasts", None);
    let report = job("", &["broadcasts", "faulty"], None, 0);
    expect_rank_1_at(&finding(&report, "collective-mismatch", "different-count"), "broadcasts");
}

#[test]
fn one_thread_can_split_or_shrink_for_several_ranks_in_a_group() {
    for scene in ["grouped_splits", "grouped_shrinks"] {
        expect_mismatch_only_if_faulty(scene, "different-count", "drives a child");
    }
}

#[test]
fn the_old_ranks_of_a_grown_communicator_are_compared() {
    expect_mismatch_only_if_faulty("grows", "different-count", "reduces after growing");
}

#[test]
fn a_revoked_communicator_can_be_split_and_settles_no_collective() {
    expect_mismatch_only_if_faulty("revokes", "different-count", "reduces after revoking");
    let report = job("", &["revokes", "faulty"], None, 0);
    let processes = list(&report["measurements"]["evidence"]["processes"]);
    let settled = |process: &Value| {
        [0, 1].map(|index| process["nccl"]["communicators"][index]["settled"].as_u64().unwrap())
    };
    assert_eq!(Vec::from_iter(processes.iter().map(settled)), [[0, 1]; 3]);
}

#[test]
fn communicators_with_one_unique_id_stay_apart() {
    // Nothing says which ranks the pairs have, so they are not compared.
    finding(&job("", &["fixed_id"], None, 0), "incomplete", "miscounted");
    let report = job("", &["fixed_id", "faulty"], None, 0);
    expect_rank_1_at(only(&report, "collective-mismatch"), "reduces under a fixed id");
}

#[test]
fn a_gate_on_mismatches_fails_where_collectives_were_not_compared() {
    for (scene, cause) in
        [("unknown", "unseen-nccl"), ("churns_used", "record-full"), ("fixed_id", "miscounted")]
    {
        for gate in ["--fail-on collective-mismatch", "--baseline baseline --update-baseline"] {
            let found = finding(&job(gate, &[scene], None, 1), "incomplete", cause);
            assert_eq!(found["severity"], "error");
        }
    }
    finding(&job("--fail-on deadlock", &["unknown"], None, 0), "incomplete", "unseen-nccl");
}

#[test]
fn a_call_that_nccl_refuses_is_not_counted_and_the_rest_are_compared() {
    let report = job("--fail-on collective-mismatch", &["refused"], None, 0);
    assert_eq!(report["findings"], serde_json::json!([]));
    let found = finding(
        &job("", &["refused", "faulty"], None, 0),
        "collective-mismatch",
        "different-count",
    );
    expect_rank_1_at(&found, "follows a refusal");
}

#[test]
fn destroyed_communicators_make_room_for_new_ones() {
    expect_mismatch_only_if_faulty("churns", "different-count", "reduces on one of many");
    // Here the collectives of the first are dropped with them, which the report must say.
    let report = job("--fail-on collective-mismatch", &["churns_used", "faulty"], None, 1);
    expect_rank_1_at(only(&report, "collective-mismatch"), "reduces on one of many");
    assert_eq!(only(&report, "incomplete")["evidence"]["cause"], "record-full");
}

#[test]
fn a_rank_is_missed_in_a_start_that_does_not_block() {
    expect_late_only_if_faulty("non_blocking", None, "starts without blocking");
}

#[test]
fn a_rank_is_missed_in_a_collective_that_has_no_kernel() {
    expect_late_only_if_faulty("reduces", Some("COPY_ENGINES"), "reduces");
}

#[test]
fn a_rank_is_missed_on_a_driver_that_cannot_name_kernels() {
    expect_late_only_if_faulty("reduces", Some("NO_NAMES"), "reduces");
}

#[test]
fn a_rank_that_workers_inherit_gives_way_to_nccls() {
    expect_late_only_if_faulty("reduces", Some("SLURM_PROCID"), "reduces");
    let report = job("", &["simulated", "faulty"], Some("SLURM_PROCID"), 0);
    expect_rank_1_at(
        &finding(&report, "collective-mismatch", "different-count"),
        "follows an estimate",
    );
}

#[test]
fn one_of_the_gpus_of_a_process_is_missed_with_its_own_thread() {
    for scene in ["threads", "threads_later"] {
        expect_no_finding(scene, Some("SLURM_PROCID"));
        let report = job(KILL, &[scene, "faulty"], Some("SLURM_PROCID"), 124);
        let found = finding(&report, "rank-missing", "rank-late");
        expect_rank_1_at(&found, "holds its thread");
        assert!(found["detail"].as_str().unwrap().contains("ranks 0,2 wait"), "{found:#}");
    }
}

#[test]
fn explain_joins_tasks_that_have_several_gpus() {
    let run = |options: &str, arguments: &str, status| {
        let scratch = with_nccl();
        scratch.compile("communicators.c", "-pthread ./libnccl.so.2 -Wl,-rpath,. -lcuda");
        let tasks = ["0", "1"].map(|task| {
            let line = format!(
                "watch --simulate --threshold 30s -o {task}.json {options} ./program {arguments}"
            );
            Running::start(tool(&line).current_dir(&scratch.0).env("SLURM_PROCID", task))
        });
        tasks.into_iter().for_each(|task| _ = task.finish().expect(status));
        scratch
    };
    let healthy = run("", "task", 0);
    healthy.explain("0.json 1.json").expect(0);
    healthy.explain("1.json").expect(3);
    assert_eq!(only(&healthy.report(), "incomplete")["message"], "there is no report of ranks 0-1");

    let faulty = run(KILL, "task faulty", 124);
    faulty.explain("0.json 1.json").expect(1);
    let found = finding(&faulty.report(), "rank-missing", "rank-late");
    assert_eq!(found["root"]["rank"], 2, "{found:#}");
    assert!(found["detail"].as_str().unwrap().contains("ranks 0-1,3 wait"), "{found:#}");
}

#[test]
fn a_late_rank_is_inferred_where_nccl_is_linked_statically() {
    let run = |options: &str, program: &[&str], status| {
        let scratch = Scratch::new();
        scratch
            .compile("communicators.c", &format!("{ROOT}/tests/programs/nccl.c -pthread -lcuda"));
        let options = format!("--simulate --threshold 30s {options}");
        Running::start(&mut scratch.watch(&options, program)).finish().expect(status);
        scratch.report()
    };
    finding(&run("", &["./program", "reduces"], 0), "incomplete", "unseen-nccl");
    let report = run(KILL, &["./program", "reduces", "faulty"], 124);
    let found = only(&report, "rank-missing");
    expect_rank_1_at(found, "holds");
    assert!(found["root"]["exact"] == false && of_kind(&report, "hang").is_empty(), "{found:#}");
}

#[test]
fn a_window_that_one_rank_does_not_register_is_a_hang_at_its_line() {
    expect_no_finding("window", None);
    let found = finding(&job(KILL, &["window", "faulty"], None, 124), "hang", "nccl-call");
    assert_eq!(found["call"], "ncclCommWindowRegister");
    expect_at(&found["root"], SOURCE, "registers a window");
}

#[test]
fn a_kernel_that_no_counted_call_explains_is_a_gap_and_no_mismatch() {
    for scene in ["unknown", "unknown_in_group"] {
        let found = finding(&job("", &[scene], None, 0), "incomplete", "unseen-nccl");
        assert!(found["message"].as_str().unwrap().contains("rank 1"), "{found:#}");
        assert!(!found["detail"].as_str().unwrap().contains("statically"), "{found:#}");
    }
}

#[test]
fn the_documented_recipe_for_many_hosts_runs() {
    let page = fs::read_to_string(format!("{ROOT}/docs/ranks.md")).unwrap();
    let block = page.split("## Many hosts").nth(1).unwrap().lines();
    let block = block.skip_while(|line| !line.starts_with("    "));
    let recipe = Vec::from_iter(block.take_while(|line| !line.is_empty())).join("\n");
    let recipe = recipe
        .replace("gpu-streamdiag watch", "gpu-streamdiag watch --simulate")
        .replace("python train.py", "./program simulated faulty");
    let srun = "srun() { SLURM_PROCID=0 \"$@\"; }";
    let scratch = with_nccl();
    scratch.compile("communicators.c", "-pthread ./libnccl.so.2 -Wl,-rpath,. -lcuda");
    let mut command = shell(&format!("set -e; PATH=${{0%/*}}:$PATH; {srun}\n{recipe}"));
    let outcome = Running::start(command.current_dir(&scratch.0)).finish().expect(1);
    assert!(outcome.stdout.contains("rank 1 calls a collective with"), "{}", outcome.stdout);
}
