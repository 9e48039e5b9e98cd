//! Python's own stacks, through py-spy, which stops no thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use super::space::Space;
use crate::evidence::Frame;

/// Threads that run change what is being read, so a reading can fail.
const ATTEMPTS: usize = 5;

pub struct PythonThread {
    pub pthread: u64,
    /// The kernel's id, which Python keeps since 3.11.
    pub tid: Option<u32>,
    pub name: Option<String>,
    pub holds_gil: bool,
    /// Innermost first. Each run of frames belongs to one native frame of the evaluator.
    pub runs: Vec<Vec<Frame>>,
}

#[derive(Default)]
pub struct Python(Option<PythonSpy>);

impl Python {
    /// None at all if the process has no interpreter. An error says why they cannot be read.
    pub fn threads(&mut self, space: &Space) -> Result<Vec<PythonThread>, String> {
        if self.0.is_none() {
            if space.file_names().any(is_free_threaded) {
                return Err("no Python frames: free-threaded Python is not supported".into());
            }
            if !space
                .file_names()
                .any(|name| name.starts_with("python") || name.starts_with("libpython"))
            {
                return Ok(Vec::new());
            }
            let config = Config {
                blocking: LockingStrategy::NonBlocking,
                collect_thread_names: true,
                ..Config::default()
            };
            self.0 = Some(attempt(|| PythonSpy::new(space.task as i32, &config))?);
        }
        let traces =
            self.0.as_mut().map_or(Ok(Vec::new()), |spy| attempt(|| spy.get_stack_traces()));
        Ok(traces?.into_iter().map(thread).collect())
    }
}

fn thread(trace: StackTrace) -> PythonThread {
    let frame = |frame: &py_spy::Frame| {
        let line = u32::try_from(frame.line).ok().filter(|&line| line > 0);
        Frame::python(frame.name.clone(), frame.filename.clone(), line)
    };
    let runs = trace.frames.split_inclusive(|frame| frame.is_entry || frame.is_shim_entry);
    PythonThread {
        pthread: trace.thread_id,
        tid: trace.os_thread_id.map(|tid| tid as u32),
        holds_gil: trace.owns_gil,
        runs: runs.map(|run| run.iter().map(frame).collect()).collect(),
        name: trace.thread_name,
    }
}

fn attempt<T>(mut read: impl FnMut() -> anyhow::Result<T>) -> Result<T, String> {
    let mut once = || {
        catch_unwind(AssertUnwindSafe(&mut read))
            .unwrap_or_else(|_| Err(anyhow::anyhow!("its memory made no sense")))
    };
    let result = (1..ATTEMPTS).fold(once(), |result, _| result.or_else(|_| once()));
    result.map_err(|error| format!("no Python frames: {error}"))
}

/// `python3.13t`, `libpython3.14t.so.1.0` or `_ctypes.cpython-313t-x86_64-linux-gnu.so`.
fn is_free_threaded(name: &str) -> bool {
    let version = name.split_once("python").map(|(_, rest)| rest.trim_start_matches('-'));
    let flags = version
        .filter(|version| version.starts_with('3'))
        .map(|version| version.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.'));
    flags.is_some_and(|flags| flags.starts_with('t'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_free_threaded_build_is_known_by_its_files() {
        for name in
            ["python3.13t", "libpython3.14t.so.1.0", "_ctypes.cpython-313t-x86_64-linux-gnu.so"]
        {
            assert!(is_free_threaded(name), "{name}");
            assert!(!is_free_threaded(&name.replace("3t", "3").replace("4t", "4")), "{name}");
        }
        assert!(!is_free_threaded("libtorch_python.so"));
    }
}
