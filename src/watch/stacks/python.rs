//! Python's own stacks, through py-spy, which stops no thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use crate::system::procfs;

/// Threads that run change what is being read, so a reading can fail.
const ATTEMPTS: usize = 5;

pub struct Python {
    pid: u32,
    spy: Option<PythonSpy>,
}

impl Python {
    pub fn attach(pid: u32) -> Self {
        let mut python = Self { pid, spy: None };
        // A failure is reported once a stack is wanted, if it is still one by then.
        let _ = python.threads();
        python
    }

    /// None at all if the process has no interpreter. An error says why they cannot be read.
    pub fn threads(&mut self) -> Result<Vec<StackTrace>, String> {
        if self.spy.is_none() {
            let files = procfs::mapped_files(self.pid).unwrap_or_default();
            let names = || files.iter().filter_map(|file| file.rsplit('/').next());
            if names().any(is_free_threaded) {
                return Err("no Python frames: free-threaded Python is not supported".into());
            }
            if !names().any(|name| name.starts_with("python") || name.starts_with("libpython")) {
                return Ok(Vec::new());
            }
            let config = Config {
                blocking: LockingStrategy::NonBlocking,
                collect_thread_names: true,
                ..Config::default()
            };
            self.spy = Some(attempt(|| PythonSpy::new(self.pid as i32, &config))?);
        }
        self.spy.as_mut().map_or(Ok(Vec::new()), |spy| attempt(|| spy.get_stack_traces()))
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
