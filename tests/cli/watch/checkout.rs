//! What a gate and SARIF make of the checkout's files, and of code whose lines cannot be read.

use std::os::unix::fs::symlink;

use super::*;
use crate::support::{findings, only_error, shell};

const GATE: &str = "--simulate --threshold 20s --baseline known.toml";
const UPDATE: &str = "--simulate --threshold 20s --baseline known.toml --update-baseline";
const MODEL: &str = "\
import os
from driver import Gpu, allocate, cuda

def step():
    Gpu()
    cuda.cuMemFree_v2(allocate())
    if 'MORE' in os.environ:
        log()

def log():
    cuda.cuMemFree_v2(allocate())
";

impl Scratch {
    #[track_caller]
    fn watch_script(&self, options: &str, script: &str, status: i32) -> Value {
        Running::start(&mut self.watch(options, &["sh", "-c", script])).finish().expect(status);
        self.report()
    }

    /// A checkout `real`, and `link` to it. `src/program` was compiled by way of the link.
    fn linked_checkout() -> Self {
        let scratch = Self::new();
        scratch.write("real/.git/HEAD", "");
        for name in ["gated.c", "driver.h"] {
            let source = fs::read(format!("{ROOT}/tests/programs/{name}")).unwrap();
            scratch.write(&format!("real/src/{name}"), source);
        }
        symlink("real", scratch.0.path().join("link")).unwrap();
        let libraries = "-L\"${LD_LIBRARY_PATH%%:*}\" -lcuda -ldl";
        let compile = format!("cd link && cc -g -o src/program src/gated.c {libraries}");
        scratch.watch_script("--simulate", &compile, 0);
        scratch
    }

    #[track_caller]
    fn in_folder(&self, folder: &str, arguments: &str, status: i32) {
        let script = format!("cd {folder} && MORE=1 \"$0\" {arguments}");
        Running::start(shell(&script).current_dir(&self.0)).finish().expect(status);
    }

    fn sarif_runs(&self, name: &str) -> Vec<Value> {
        list(&serde_json::from_str::<Value>(&self.read(name)).unwrap()["runs"]).to_vec()
    }

    fn sarif_paths(&self, name: &str) -> Vec<Value> {
        let path = |result: &Value| {
            result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].clone()
        };
        let mut paths = Vec::from_iter(list(&self.sarif_runs(name)[0]["results"]).iter().map(path));
        paths.dedup();
        paths
    }
}

/// Writes a baseline for a model in this folder, and gives the script that runs the model.
fn accept_model(scratch: &Scratch, folder: &str) -> String {
    scratch.write(&format!("{folder}/model.py"), MODEL);
    scratch.write("test.py", "import model\nmodel.step()\n");
    let script = format!("PYTHONPATH=$PYTHONPATH:{folder} python3 test.py");
    scratch.watch_script(UPDATE, &script, 0);
    assert!(list(&scratch.watch_script(GATE, &script, 0)["findings"]).is_empty());
    script
}

#[test]
fn a_new_sync_in_the_checkout_fails_whatever_its_folder_is_called() {
    for folder in ["lib/python", "lib/python3.12", "libcuda_utils", "torchinductor_passes"] {
        let scratch = Scratch::new();
        let script = accept_model(&scratch, folder);
        let report = scratch.watch_script(GATE, &format!("MORE=1 {script}"), 1);
        assert_eq!(only_error(&report)["message"], "a new hidden sync at model.py:11 in log");
    }
}

#[test]
fn an_environment_in_the_checkout_is_still_installed_code() {
    for folder in [".venv/lib/python3.12/site-packages", "env/lib/python3.12"] {
        let scratch = Scratch::new();
        accept_model(scratch.write("env/lib/python3.12/os.py", ""), folder);
        let baseline = scratch.read("known.toml");
        assert!(baseline.contains("test.py") && !baseline.contains("model.py"), "{baseline}");
    }
}

#[test]
fn a_checkout_has_the_same_paths_through_a_link() {
    let scratch = Scratch::linked_checkout();
    for folder in ["link", "real"] {
        scratch.in_folder(folder, "watch --simulate --sarif ../out.sarif src/program", 0);
        assert_eq!(scratch.sarif_paths("out.sarif"), ["src/gated.c"]);
        scratch.write("real/known.toml", "");
        scratch.in_folder(folder, &format!("watch {UPDATE} src/program"), 0);
        assert!(scratch.read("real/known.toml").contains("file = \"src/gated.c\""));
    }
}

#[test]
fn every_command_gives_sarif_the_paths_within_the_checkout() {
    let scratch = Scratch::linked_checkout();
    scratch.in_folder("link", "watch --simulate -o ../after.json src/program", 0);
    scratch.in_folder("link", "watch --simulate -o ../before.json env -u MORE src/program", 0);
    // The reports are read where the checkout no longer is.
    fs::remove_dir_all(scratch.0.path().join("real")).unwrap();
    for command in [
        "report after.json",
        "explain after.json -o explained.json",
        "report explained.json",
        "compare before.json after.json",
    ] {
        scratch.run(&format!("{command} --sarif out.sarif")).expect(1);
        assert_eq!(scratch.sarif_paths("out.sarif"), ["src/gated.c"], "{command}");
    }
}

#[test]
fn attach_gives_sarif_the_paths_within_the_jobs_checkout() {
    let scratch = Scratch::new();
    let program = ["python3", "callback_deadlock.py"];
    let mut command = scratch.watch("--simulate --hang-timeout 1", &program);
    let report = scratch.0.path().join("report.json");
    let source = fs::read(format!("{ROOT}/examples/callback_deadlock.py")).unwrap();
    scratch.write("callback_deadlock.py", source).write("elsewhere/.git/HEAD", "");
    let running = Running::start(&mut command);
    await_text(&running, "FAIL");
    until("the report", || report.exists().then_some(()));
    let pid = &scratch.report()["measurements"]["processes"][0]["pid"];
    scratch.in_folder("elsewhere", &format!("attach {pid} --sarif ../out.sarif"), 1);
    assert_eq!(scratch.sarif_paths("out.sarif"), ["callback_deadlock.py"]);
}

#[test]
fn sarif_has_no_more_runs_than_github_takes_and_each_has_its_own_category() {
    let scratch = Scratch::new();
    scratch.compile("gated.c", "-lcuda").watch_script("--simulate", "MORE=1 ./program", 0);
    let categories = |ranks: &[Option<u32>]| {
        let mut report = scratch.report();
        let line = |rank: &Option<u32>| {
            report["host"]["rank"] = (*rank).into();
            format!("{report}\n")
        };
        scratch.write("all.log", String::from_iter(ranks.iter().map(line)));
        scratch.run("report all.log --sarif out.sarif").expect(1);
        let runs = scratch.sarif_runs("out.sarif");
        assert!(runs.iter().all(|run| list(&run["results"]).len() == 1));
        Vec::from_iter(runs.iter().map(|run| run["automationDetails"]["id"].clone()))
    };
    assert_eq!(categories(&[None]), [Value::Null]);
    assert_eq!(categories(&[Some(3)]), ["gpu-streamdiag/watch/rank-3/"]);
    assert_eq!(
        categories(&[None, Some(1), None]),
        ["watch/", "watch/rank-1/", "watch/2/"].map(|name| format!("gpu-streamdiag/{name}"))
    );
    assert_eq!(categories(&Vec::from_iter((0..21).map(Some))), ["gpu-streamdiag/watch/"]);
}

#[test]
fn a_program_that_is_deleted_at_once_is_still_judged_by_its_lines() {
    let scratch = Scratch::new();
    fs::rename(
        scratch.compile("gated.c", "-lcuda -shared -fPIC").0.path().join("program"),
        scratch.0.path().join("library"),
    )
    .unwrap();
    scratch.compile("gated.c", "-lcuda").watch_script(UPDATE, "./program", 0);
    for script in [
        "cp program copy; ./copy; rm copy",
        "cp program copy; ./copy _exit; rm copy",
        "cp library copy; ./program unload",
    ] {
        assert!(list(&scratch.watch_script(GATE, script, 0)["findings"]).is_empty(), "{script}");
        let report = scratch.watch_script(GATE, &format!("export MORE=1; {script}"), 1);
        let root = &only(&report, "invalid-free")["root"];
        expect_at(root, "tests/programs/gated.c", "frees twice");
    }
}

#[test]
fn a_program_without_lines_passes_no_baseline_and_empties_none() {
    for flags in ["-g0", "-s"] {
        let scratch = Scratch::new();
        scratch.compile("gated.c", "-lcuda").watch_script(UPDATE, "./program", 0);
        scratch.compile("gated.c", &format!("-lcuda {flags}"));
        for options in [UPDATE, GATE] {
            let report = scratch.watch_script(options, "./program", 1);
            assert_eq!(only_error(&report)["message"], "program has no line numbers");
            assert_eq!(only_error(&report)["evidence"]["cause"], "no-lines");
            assert_eq!(report["verdict"], "error");
        }
        assert!(scratch.read("known.toml").contains("gated.c"));
        let report = scratch.watch_script("--simulate --fail-on invalid-free", "./program", 0);
        assert!(of_kind(&report, "incomplete").is_empty());
    }
}

fn expect_unknown_python(scratch: &Scratch, script: &str) {
    let report = scratch.watch_script("--simulate", script, 0);
    assert_eq!(only(&report, "incomplete")["evidence"]["cause"], "unknown-interpreter");
    assert!(findings(&report, "error").is_empty());
    scratch.save("unread.json", &report).run("compare unread.json unread.json").expect(3);
    for options in [UPDATE, GATE, "--simulate --fail-on recompile"] {
        assert_eq!(scratch.watch_script(options, script, 1)["verdict"], "error");
    }
}

#[test]
fn a_python_of_the_future_or_one_that_hides_its_symbols_passes_no_gate() {
    for flags in ["-rdynamic -DPYTHON_VERSION='\"3.99.0\"'", "-Dstep=_PyEval_EvalFrameDefault"] {
        let scratch = Scratch::new();
        expect_unknown_python(scratch.compile("gated.c", &format!("-lcuda {flags}")), "./program");
    }
}

#[test]
#[ignore = "not run: it needs scripts/interpreters"]
fn the_newest_python_is_checked_by_line_and_one_that_is_too_old_passes_no_gate() {
    let script = |release| {
        format!("{} -c 'import model; model.step()'", languages::installed(release, "python"))
    };
    expect_unknown_python(Scratch::new().write("model.py", MODEL), &script("python3.8"));

    let (scratch, script) = (Scratch::new(), script("python3.15"));
    scratch.write("model.py", MODEL).watch_script(UPDATE, &script, 0);
    assert!(list(&scratch.watch_script(GATE, &script, 0)["findings"]).is_empty());
    let report = scratch.watch_script(GATE, &format!("MORE=1 {script}"), 1);
    assert_eq!(only_error(&report)["message"], "a new hidden sync at model.py:11 in log");
}
