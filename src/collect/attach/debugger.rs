//! The kernels that a process is running, through cuda-gdb.
//!
//! A debugger that is killed may leave its target stopped, or its GPU suspended. So it runs in a
//! process group of its own, writes to a file, and has its deadline kept by `timeout`. Whatever becomes
//! of this process, it ends by itself, or is asked to, and detaches.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::evidence::{ActiveKernel, DebuggerAnswer, Frame, Origin, shortened};
use crate::system::signals;

pub const MOST_AT_ONCE: usize = 8;
/// How long it gets to detach, once it has been asked to.
const GRACE: Duration = Duration::from_secs(20);
const TIMED_OUT: i32 = 124;
/// The arguments are the target, and then those of `timeout`.
const GUARD: &str = r#"target=$1; shift; timeout "$@"; status=$?
if [ $status -gt 128 ]; then kill -CONT "$target"; fi; exit $status"#;

pub struct Session {
    guard: Child,
    output: File,
    deadline: Instant,
}

fn program() -> Option<PathBuf> {
    let toolkit = env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
    let search = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&search).chain([toolkit.join("bin")]);
    folders.map(|folder| folder.join("cuda-gdb")).find(|path| path.is_file())
}

pub fn start(pid: u32, deadline: Duration) -> Result<Session, DebuggerAnswer> {
    let (program, pid) = (program().ok_or(DebuggerAnswer::NotInstalled)?, pid.to_string());
    let spawn = || -> io::Result<Session> {
        let (output, mut command) = (tempfile::tempfile()?, Command::new("/bin/sh"));
        let [grace, limit] = [GRACE, deadline].map(|time| time.as_secs_f64().to_string());
        command.args(["-c", GUARD, "sh", &pid, "-k", &grace, &limit]).arg(program);
        command.args([
            "-nx",
            "-batch",
            "-p",
            &pid,
            "-ex",
            "info cuda kernels",
            "-ex",
            "info cuda threads",
        ]);
        command.env("DEBUGINFOD_URLS", "").process_group(0).stdin(Stdio::null());
        let guard = command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
        Ok(Session { guard, output, deadline: Instant::now() + deadline })
    };
    spawn().map_err(|error| DebuggerAnswer::Failed(error.to_string()))
}

impl Session {
    /// None if this process is interrupted first.
    pub fn finish(mut self) -> Option<DebuggerAnswer> {
        let status = loop {
            match self.guard.try_wait() {
                _ if signals::received().is_some() => return None,
                Ok(None) if Instant::now() < self.deadline + 2 * GRACE => {
                    thread::sleep(Duration::from_millis(10))
                }
                status => break status.ok().flatten().and_then(|status| status.code()),
            }
        };
        let mut bytes = Vec::new();
        let _ = self.output.rewind().and_then(|()| self.output.read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let last_line = || text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("nothing");
        Some(match kernels(&text) {
            Some(kernels) => DebuggerAnswer::Kernels(kernels),
            None if status == Some(TIMED_OUT) || Instant::now() >= self.deadline => {
                DebuggerAnswer::TimedOut
            }
            None => DebuggerAnswer::Failed(shortened(last_line())),
        })
    }
}

/// None if the output has no list of kernels, not even an empty one.
fn kernels(text: &str) -> Option<Vec<ActiveKernel>> {
    let (mut kernels, mut current) = (BTreeMap::new(), None);
    // For each kernel, how many of its threads are at each line.
    let mut lines = BTreeMap::<u32, BTreeMap<(String, u32), u64>>::new();
    for line in text.lines() {
        let words: Vec<_> = line.trim_start_matches('*').split_whitespace().collect();
        match words[..] {
            ["Kernel", id] => current = id.parse().ok(),
            [id, _, _, _, "Active", _, grid, block, ref name @ ..] if !name.is_empty() => {
                let (Ok(id), Some((grid, block))) =
                    (id.parse::<u32>(), sizes(grid).zip(sizes(block)))
                else {
                    continue;
                };
                kernels
                    .insert(id, ActiveKernel { name: name.join(" "), grid, block, location: None });
            }
            [first, _, _, _, count, _, ref file @ .., number] if sizes(first).is_some() => {
                if let (Some(id), Ok(count), Ok(number @ 1..)) =
                    (current, count.parse::<u64>(), number.parse())
                {
                    *lines.entry(id).or_default().entry((file.join(" "), number)).or_default() +=
                        count;
                }
            }
            _ => {}
        }
    }
    for (id, kernel) in &mut kernels {
        let busiest = lines.remove(id).into_iter().flatten().max_by_key(|(_, count)| *count);
        kernel.location = busiest.map(|((file, line), _)| Frame {
            origin: Origin::of(&file),
            function: Some(kernel.name.clone()),
            file: Some(file),
            line: Some(line),
            module: None,
            address: None,
            ..Frame::unnamed(String::new(), 0)
        });
    }
    (!kernels.is_empty() || text.contains("No CUDA kernels"))
        .then(|| kernels.into_values().collect())
}

/// From `(8,1,1)`.
fn sizes(word: &str) -> Option<[u32; 3]> {
    let numbers =
        word.strip_prefix('(')?.strip_suffix(')')?.split(',').map(|number| number.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}
