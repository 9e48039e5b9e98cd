//! Each way in which a program reaches the driver.

use super::*;

fn run(scratch: &Scratch, command: &mut Command) -> (Outcome, Value) {
    (Running::start(command).finish().expect(0), scratch.report())
}

#[test]
fn a_linked_program_is_seen_however_it_binds() {
    for flags in ["-lcuda", "-lcuda -fno-plt -Wl,-z,now", "-lcuda -no-pie"] {
        let scratch = Scratch::new();
        scratch.compile("linked.c", flags);
        let (_, report) = run(&scratch, &mut scratch.watch("--simulate", &["./program"]));
        for call in ["cuInit", "cuMemAllocHost", "cuStreamSynchronize", "cuMemFreeHost"] {
            assert_eq!(count_of(&report, call), 1, "{call} with {flags}");
        }
        assert_eq!(report["verdict"], "pass");
    }
}

#[test]
fn each_version_of_get_proc_address_gives_working_wrappers() {
    let scratch = Scratch::new();
    scratch.compile("looked_up.c", "");
    for (version, flags) in [("11030", "0"), ("11080", "2"), ("12000", "0"), ("13000", "2")] {
        let mut command =
            scratch.watch("--simulate --simulate-gpus 2", &["./program", version, flags]);
        let (_, report) = run(&scratch, &mut command);
        for call in ["cuLaunchKernel", "cuLaunchHostFunc", "cuMemcpyDtoH", "cuCtxSynchronize"] {
            assert_eq!(count_of(&report, call), 1, "{call} in {version}");
        }
        assert_eq!(count_of(&report, "cuCtxGetCurrent"), 0);
        assert_eq!(report["measurements"]["callbacks"]["count"], 1);
        let message = only(&report, "context-churn")["message"].as_str().unwrap();
        assert!(message.starts_with("3 contexts were created on device 1"), "{message}");
    }
}

#[test]
fn no_driver_appears_where_there_is_none() {
    let scratch = Scratch::new();
    scratch.compile("no_driver.c", "-fPIE -pie");
    let (_, report) = run(&scratch, &mut scratch.watch("", &["./program"]));
    assert_eq!(report["verdict"], "error");
    assert_eq!(only(&report, "setup")["evidence"]["cause"], "no-cuda-calls");
}

#[test]
fn the_users_own_preloaded_library_keeps_working() {
    let (library, scratch) = (Scratch::new(), Scratch::new());
    library.compile("interposer.c", "-shared -fPIC");
    scratch.compile("linked.c", "-lcuda");
    let mut command = scratch.watch("--simulate", &["./program"]);
    let (outcome, report) =
        run(&scratch, command.env("LD_PRELOAD", library.0.path().join("program")));
    assert_eq!(outcome.stdout, "wrapped: cuInit was called\n");
    assert_eq!(count_of(&report, "cuInit"), 1);
}
