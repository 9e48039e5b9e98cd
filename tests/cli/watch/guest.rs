//! The shim is a guest: it uses no dead handle, and takes no queue that moves for a hang.

use super::native::{KILL, Native};
use super::*;
use crate::support::{findings, only_error, shell};

const SOURCE: &str = "guest.c";

impl Scratch {
    /// Builds `spy_driver.c`, and gives the folder from which it is loaded.
    pub(super) fn build_spy(&self) -> std::path::PathBuf {
        let script = "mkdir -p spy && cd spy
            sed 's/libcuda\\.so\\.1/libcudb.so.1/g' \"${LD_LIBRARY_PATH%%:*}/libcuda.so.1\" >libcudb.so.1
            cc -std=gnu11 -shared -fPIC \"$0\" -o libcuda.so.1 -L. -Wl,--no-as-needed -l:libcudb.so.1 -ldl";
        let program = ["sh", "-c", script, &format!("{ROOT}/tests/programs/spy_driver.c")];
        Running::start(&mut self.watch("--simulate", &program)).finish().expect(0);
        self.0.path().join("spy")
    }
}

impl Native {
    /// Runs a scene with `spy_driver.c` in front of a simulated driver that aborts on a dead handle.
    fn spy(&self, options: &str, scene: &str, variables: &[(&str, &str)]) -> (Outcome, Value) {
        let mut command = self.scratch.watch(options, &["./program", scene]);
        command.env("LD_LIBRARY_PATH", self.scratch.build_spy());
        command
            .env("GPU_STREAMDIAG_SIM_STRICT", "1")
            .env("GPU_STREAMDIAG_SIM_BYTES_PER_US", "1000");
        let outcome = Running::start(command.envs(variables.iter().copied())).finish();
        (outcome, self.scratch.report())
    }

    #[track_caller]
    fn expect_unharmed(&self, scene: &str, variables: &[(&str, &str)]) -> (String, Value) {
        let (outcome, report) = self.spy(KILL, scene, variables);
        assert_eq!(findings(&report, "error").len(), 0, "{scene}: {}", outcome.stderr);
        (outcome.expect(0).stdout, report)
    }
}

fn marks_in(output: &str) -> usize {
    output.lines().filter(|line| *line == "mark").count()
}

#[test]
fn seeded_correct_programs_run_as_they_do_alone() {
    let script = "python3 tests/programs/random_healthy.py \"$0\" 24 --simulate";
    let outcome = Running::start(shell(script).current_dir(ROOT)).finish().expect(0);
    assert!(outcome.stdout.contains("24 of 24"), "{}", outcome.stdout);
}

#[test]
fn a_green_context_is_left_alone_once_it_is_destroyed() {
    Native::new(SOURCE).expect_unharmed("green_ends", &[]);
}

#[test]
fn a_wait_for_the_primary_context_leads_to_a_kernel_in_a_green_one() {
    let program = Native::new(SOURCE);
    let report = program.run(KILL, "green_hangs", 124);
    program.expect_exact_root(only_error(&report), "kernel", "hangs in a green context");
}

#[test]
fn a_stream_outlasts_a_query_of_it_however_long_that_takes() {
    let program = Native::new(SOURCE);
    let (outcome, _) =
        program.spy("--hang-timeout 60", "destroys_during_query", &[("SLOW_QUERIES", "1")]);
    outcome.expect(0);
    assert_eq!(count_of(&program.scratch.report(), "cuStreamDestroy"), 1);
}

#[test]
fn a_recapture_gets_no_mark() {
    assert_eq!(marks_in(&Native::new(SOURCE).expect_unharmed("recaptures", &[]).0), 0);
}

#[test]
fn the_page_of_marks_is_given_back_before_its_context_ends() {
    assert_eq!(
        Native::new(SOURCE).expect_unharmed("resets", &[]).0,
        "register\nmark\nunregister\n"
    );
}

#[test]
fn at_an_exit_the_page_is_given_back_only_under_a_tool_and_on_an_idle_gpu() {
    let program = Native::new(SOURCE);
    let calls = |scene, variables: &[_]| program.expect_unharmed(scene, variables).0;
    let tools = [("CUDA_INJECTION64_PATH", "tool.so"), ("NV_SANITIZER_INJECTION_PORT_BASE", "1")];
    for tool in tools {
        assert_eq!(calls("ends_idle", &[tool]), "register\nmark\nunregister\n");
    }
    assert_eq!(calls("ends_busy", &tools), "register\nmark\n");
    assert_eq!(calls("ends_idle", &[]), "register\nmark\n");
}

#[test]
fn a_queue_that_moves_is_not_killed_whatever_it_holds() {
    let program = Native::new(SOURCE);
    for scene in ["transfers", "dependents", "turns_slow"] {
        let (_, report) = program.expect_unharmed(scene, &[]);
        assert_eq!(only(&report, "long-wait")["evidence"]["cause"], "long-queue", "{scene}");
    }
    program.expect_unharmed("transfers", &[("CUDA_DEVICE_MAX_CONNECTIONS", "1")]);
}

#[test]
fn a_stuck_kernel_in_such_a_queue_is_named_and_killed() {
    let program = Native::new(SOURCE);
    for (scene, mark) in [
        ("stuck_among_transfers", "is stuck among transfers"),
        ("stuck_among_dependents", "is stuck among dependent launches"),
    ] {
        let (outcome, report) = program.spy(KILL, scene, &[]);
        outcome.expect(124);
        program.expect_exact_root(only_error(&report), "kernel", mark);
    }
}

#[test]
fn after_an_unknown_call_there_are_no_marks_no_kill_and_a_warning() {
    let (output, report) = Native::new(SOURCE).expect_unharmed("unknown_call", &[]);
    let gap = only(&report, "incomplete");
    assert_eq!([&gap["evidence"]["cause"], &gap["call"]], ["unknown-call", "cuBlueCtxDestroy"]);
    assert_eq!(marks_in(&output), 0);
}

#[test]
fn many_streams_on_one_connection_leave_room_for_950_launches() {
    let one_connection = [("CUDA_DEVICE_MAX_CONNECTIONS", "1")];
    let marks = marks_in(&Native::new(SOURCE).expect_unharmed("many_streams", &one_connection).0);
    assert!((1..=48).contains(&marks), "{marks}");
}

#[test]
fn two_copies_of_a_library_keep_their_own_functions() {
    let scratch = Scratch::new();
    let script = "for n in 1 2; do
            cc -shared -fPIC -DCOPY=$n \"$0\" -o libnccl$n.so
            cc -shared -fPIC -O2 -DPLUGIN \"$0\" ./libnccl$n.so -o plugin$n.so
        done; cc \"$0\" -o program -ldl && ./program";
    let program = ["sh", "-ec", script, &format!("{ROOT}/tests/programs/copies_of_nccl.c")];
    let outcome = Running::start(&mut scratch.watch("-q", &program)).finish().expect(0);
    assert_eq!((outcome.stdout.as_str(), count_of(&scratch.report(), "ncclGroupEnd")), ("1212", 4));
}

#[test]
fn a_thread_that_has_ended_waits_for_nothing() {
    let scratch = Scratch::new();
    let mut library = Command::new("cc");
    library.args(["-shared", "-fPIC", "-DLIBRARY", "-o", "libnccl.so.2"]);
    library.arg(format!("{ROOT}/tests/programs/ended_threads.c")).current_dir(&scratch.0);
    assert!(library.status().unwrap().success());
    scratch.compile("ended_threads.c", "-pthread -lcuda ./libnccl.so.2");
    for way in ["cancelled", "exited"] {
        let mut command = scratch.watch(&format!("--simulate {KILL}"), &["./program", way]);
        Running::start(&mut command).finish().expect(0);
        assert_eq!(list(&scratch.report()["findings"]).len(), 0, "{way}");
    }
}

#[test]
fn the_header_check_lists_a_call_and_a_version_that_are_not_classified() {
    let scratch = Scratch::new();
    scratch
        .write("cuda.h", "CUresult CUDAAPI cuInit(int);\nCUresult CUDAAPI cuBlueCtxDestroy(int);");
    scratch.write("cudaTypedefs.h", "typedef CUresult (CUDAAPI *PFN_cuInit_v99000)(int flags);");
    scratch.write(
        "nccl.h",
        "ncclResult_t  ncclGroupEnd();\nncclResult_t ncclCommAbort(ncclComm_t comm, int flags);
        ncclResult_t ncclScan(void* data);\nncclResult_t pncclScan(void* data);
        const char* ncclGetLastError(ncclComm_t comm);",
    );
    let mut check = shell("python3 scripts/check_header.py \"$1\"");
    let outcome = Running::start(check.arg(scratch.0.path()).current_dir(ROOT)).finish().expect(1);
    let expected = "cuBlueCtxDestroy is not classified\ncuInit has a version since 99000 that the table lacks\n\
        ncclCommAbort takes 2 arguments, and not 1\nncclScan is not classified\n";
    assert_eq!(outcome.stdout, expected);
}
