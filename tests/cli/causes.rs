//! Why stalls happened, runs that are slow throughout, and latency budgets.

use serde_json::Value;

use crate::support::{
    Running, findings, only_error, parse_report, report, report_of, run, shell, tool, until,
};

fn worst_stall(report: &Value) -> &Value {
    &report["measurements"]["runs"][0]["worst_stalls"][0]
}

fn first_cpu() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..).find(|&cpu| allowed.is_set(cpu)).unwrap()
}

#[test]
fn each_planted_delay_gets_its_cause_and_its_part_of_the_round() {
    for (arguments, cause, part) in [
        ("--simulate=stall", "driver-call", "launch_ms"),
        ("--simulate=late-wakeup --wait callback", "late-wakeup", "wakeup_ms"),
        ("--simulate --wait block --plant 1s", "gpu-slow", "running_ms"),
    ] {
        let report = report(&format!("soak {arguments} -n 199 --threshold 500ms"), 1);
        let (stall, number) = (worst_stall(&report), |value: &Value| value.as_f64().unwrap());
        assert_eq!(
            (&stall["cause"], &only_error(&report)["evidence"]["cause"]),
            (&cause.into(), &cause.into()),
            "{stall:#}"
        );

        let sum: f64 = ["launch_ms", "queued_ms", "running_ms", "wakeup_ms"]
            .iter()
            .map(|part| number(&stall["parts"][part]))
            .sum();
        assert!(
            (sum - number(&stall["duration_ms"])).abs() < 1e-6
                && number(&stall["parts"][part]) > sum / 2.0,
            "{stall:#}"
        );
    }
}

#[test]
fn a_run_too_short_for_a_hundredth_kernel_has_one_planted_all_the_same() {
    for length in ["-n 7", "--duration 1ms --work 2ms"] {
        let report = report(&format!("soak --simulate {length} --plant 1s --threshold 500ms"), 1);
        assert_eq!(only_error(&report)["evidence"]["count"], 1, "{length}");
    }
}

#[test]
fn a_busy_process_on_the_same_core_is_the_schedulers_doing() {
    let cpu = first_cpu();
    let _rival = Running::start(&mut shell(&format!(
        "exec taskset -c {cpu} timeout 60 sh -c 'while :; do :; done'"
    )));
    let report = report(&format!("soak --simulate --duration 1 --threshold 500us --cpu {cpu}"), 1);
    assert_eq!(report["measurements"]["runs"][0]["stall_causes"][0]["cause"], "host-descheduled");
}

#[test]
fn a_shared_gpu_is_flagged_while_the_run_goes_on_and_fails_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut soak = tool("soak --simulate=gpu-shared --wait block --threshold 4s -o r.json");
    let running = Running::start(soak.current_dir(&folder));
    until("the early warning", || running.stderr().contains("At this rate").then_some(()));
    let so_far = until("the finding", || {
        let report = parse_report(&std::fs::read_to_string(folder.path().join("r.json")).ok()?);
        let shared =
            findings(&report, "warning").iter().any(|finding| finding["kind"] == "gpu-shared");
        shared.then_some(report)
    });
    assert_eq!(so_far["verdict"], "running");
}

#[test]
fn a_p99_over_its_budget_fails_the_run() {
    let soak = "soak --simulate --work 1ms -n 20 --threshold 4s --max-p99";
    assert_eq!(only_error(&report(&format!("{soak} 900us"), 1))["kind"], "latency-budget");
    assert_eq!(report(&format!("{soak} 4s"), 0)["settings"]["max_p99_us"], 4e6);
}

#[test]
fn helper_threads_with_no_core_get_a_warning() {
    let crowded = |wait: &str| {
        let script = format!(
            "exec taskset -c {} $0 soak --simulate --wait {wait} -n 10 --threshold 4s \"$@\"",
            first_cpu()
        );
        findings(&report_of(&mut shell(&script), 0), "warning")
            .iter()
            .any(|finding| finding["evidence"]["cause"] == "affinity")
    };
    assert_eq!([crowded("poll"), crowded("callback")], [false, true]);
}

#[test]
fn cpu_pins_the_measuring_thread_and_refuses_what_is_not_allowed() {
    let cpu = first_cpu();
    let running = Running::start(&mut tool(&format!(
        "soak --simulate --wait block --work 5ms --duration 1h --cpu {cpu}"
    )));
    until("a pinned thread", || {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", running.descendants().first()?)).ok()?;
        let mut states = threads
            .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok());
        states.find(|state| {
            state.contains("Name:\tsoak\n")
                && state.contains(&format!("Cpus_allowed_list:\t{cpu}\n"))
        })
    });
    assert!(
        run("soak --simulate --cpu 99999").expect(2).stderr.contains("may not use processor 99999")
    );
}
