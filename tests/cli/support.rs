//! Running the binary under a guard, and reading what it wrote.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpu-streamdiag");
/// Nothing takes nearly this long unless it has hung.
const GIVE_UP: Duration = Duration::from_secs(60);

pub static SCHEMA: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
    let schema = serde_json::from_str(include_str!("../../schema/report-1.json")).unwrap();
    jsonschema::validator_for(&schema).unwrap()
});

/// The binary with arguments that are separated by spaces, and a clean environment.
pub fn tool(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace());
    prepare(command)
}

/// A shell script in which `$0` is the binary.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, BINARY]);
    prepare(command)
}

fn prepare(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        if ["CUDA_", "RUST_LOG", "NO_COLOR"]
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
        {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null()).process_group(0);
    // The tests themselves may have been started in the background, or under nohup.
    let reset_signals = || {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            // SAFETY: restoring a default is safe after a fork.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(reset_signals) };
    command
}

pub fn run(arguments: &str) -> Outcome {
    Running::start(&mut tool(arguments)).finish()
}

/// Runs with `--json`, checks the exit status, and returns the document.
#[track_caller]
pub fn report(arguments: &str, status: i32) -> Value {
    report_of(&mut tool(arguments), status)
}

#[track_caller]
pub fn report_of(command: &mut Command, status: i32) -> Value {
    Running::start(command.arg("--json")).finish().expect(status).json()
}

/// A process group of its own, which is killed if the test ends first.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command.stdout(append(&stdout)).stderr(append(&stderr)).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// What it has printed on standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// The live processes of its group, itself aside.
    pub fn descendants(&self) -> Vec<i32> {
        let mut members = group_members(self.pid());
        members.retain(|&pid| pid != self.pid());
        members
    }

    /// Waits for it, and for the rest of its group to be gone too.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status = until("the process to end", || self.child.try_wait().unwrap());
        until("its descendants to end", || self.descendants().is_empty().then_some(()));
        Outcome { status, stdout: fs::read_to_string(&self.stdout).unwrap(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !group_members(self.pid()).is_empty() {
            signal(-self.pid(), libc::SIGKILL);
        }
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status.code(), Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        parse_report(&self.stdout)
    }
}

/// Every report that a test reads passes through here.
#[track_caller]
pub fn parse_report(text: &str) -> Value {
    let report: Value =
        serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in:\n{text}"));
    let errors: Vec<_> =
        SCHEMA.iter_errors(&report).map(|e| e.instance_path().to_string()).collect();
    assert!(
        errors.is_empty(),
        "the schema does not allow {errors:?} (run scripts/generate?) in:\n{text}"
    );
    report
}

#[track_caller]
pub fn saved_report(path: &Path) -> Value {
    parse_report(&fs::read_to_string(path).unwrap())
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

pub fn findings<'a>(report: &'a Value, severity: &str) -> Vec<&'a Value> {
    list(&report["findings"]).iter().filter(|finding| finding["severity"] == severity).collect()
}

/// The report's one error finding.
#[track_caller]
pub fn only_error(report: &Value) -> &Value {
    let errors = findings(report, "error");
    assert_eq!(errors.len(), 1, "{errors:#?}");
    errors[0]
}

/// Polls until there is an answer.
#[track_caller]
pub fn until<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = poll() {
            return answer;
        }
        assert!(began.elapsed() < GIVE_UP, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A negative `pid` names a process group.
pub fn signal(pid: i32, signal: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

/// A process's state letter and its group.
pub fn state_and_group(pid: i32) -> Option<(char, i32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.nth(1)?.parse().ok()?))
}

fn group_members(group: i32) -> Vec<i32> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| {
        state_and_group(pid).is_some_and(|(state, own)| own == group && state != 'Z')
    })
    .collect()
}
