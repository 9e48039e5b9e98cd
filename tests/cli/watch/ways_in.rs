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

#[test]
fn a_dlsym_hook_that_is_loaded_after_the_shim_keeps_its_limits() {
    let scratch = Scratch::new();
    scratch.compile("dlsym_hook.c", "-shared -fPIC");
    let python = "from driver import *; out = byref(c_void_p()); \
                  print(cuda.cuDeviceGetCount(out), cuda.cuMemAlloc_v2(out, 8))";
    let script = format!("LD_PRELOAD=$LD_PRELOAD:$PWD/program python3 -c '{python}'");
    let (outcome, report) = run(&scratch, &mut scratch.watch("--simulate", &["sh", "-c", &script]));
    assert_eq!(outcome.stdout, "2 2\n");
    assert_eq!(count_of(&report, "cuMemAlloc"), 1);
}

#[test]
fn a_plugin_that_is_opened_with_deepbind_is_seen() {
    let python = "import os; from driver import *; Gpu(); \
                  exit(ctypes.CDLL('./program', os.RTLD_DEEPBIND).work())";
    for flags in ["", "-fno-plt -Wl,-z,now"] {
        let scratch = Scratch::new();
        scratch.compile("plugin.c", &format!("-shared -fPIC -lcuda {flags}"));
        let (_, report) =
            run(&scratch, &mut scratch.watch("--simulate", &["python3", "-c", python]));
        for call in ["cuMemAllocHost", "cuCtxSynchronize"] {
            assert_eq!(count_of(&report, call), 1, "{call} with {flags}");
        }
    }
}

#[test]
fn a_library_is_still_found_by_the_search_path_of_its_opener() {
    let scratch = Scratch::new();
    scratch.write("own/empty.c", "").write(
        "opener.c",
        "#include <dlfcn.h>\nint main(void) { return !dlopen(\"libown.so\", RTLD_NOW); }",
    );
    let script = "cc -shared own/empty.c -o own/libown.so && \
                  cc opener.c -Wl,--enable-new-dtags,-rpath,$PWD/own -ldl && ./a.out";
    run(&scratch, &mut scratch.watch("", &["sh", "-c", script]));
}
