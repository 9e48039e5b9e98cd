//! The stacks of Python before 3.13, through py-spy, which stops no thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use super::{Runtime, RuntimeThread, Threads, is_python};
use crate::evidence::Frame;
use crate::inspect::files::Files;
use crate::inspect::space::Space;

/// Threads that run change what is being read, so a reading can fail.
const ATTEMPTS: usize = 5;
/// Where glibc keeps a thread's id in its descriptor. Python has it only since 3.11.
const TID_IN_PTHREAD: u64 = if cfg!(target_arch = "x86_64") { 720 } else { 208 };

#[derive(Default)]
pub struct CPython(Option<PythonSpy>);

impl Runtime for CPython {
    fn threads(&mut self, space: &Space, _: &mut Files) -> Option<Threads> {
        (self.0.is_some() || space.file_names().any(is_python)).then(|| self.read(space))
    }
}

impl CPython {
    fn read(&mut self, space: &Space) -> Threads {
        if self.0.is_none() {
            let config = Config {
                blocking: LockingStrategy::NonBlocking,
                collect_thread_names: true,
                ..Config::default()
            };
            self.0 = Some(attempt(|| PythonSpy::new(space.task as i32, &config))?);
        }
        let traces =
            self.0.as_mut().map_or(Ok(Vec::new()), |spy| attempt(|| spy.get_stack_traces()));
        Ok(traces?.into_iter().map(|trace| thread(space, trace)).collect())
    }
}

fn thread(space: &Space, trace: StackTrace) -> RuntimeThread {
    let frame = |frame: &py_spy::Frame| {
        let line = u32::try_from(frame.line).ok().filter(|&line| line > 0);
        Frame::python(frame.name.clone(), frame.filename.clone(), line)
    };
    let runs = trace.frames.split_inclusive(|frame| frame.is_entry || frame.is_shim_entry);
    let tid = || space.word(trace.thread_id.checked_add(TID_IN_PTHREAD)?);
    RuntimeThread {
        pthread: trace.thread_id,
        tid: trace.os_thread_id.or_else(tid).map(|tid| tid as u32),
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
