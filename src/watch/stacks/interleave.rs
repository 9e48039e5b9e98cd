//! One stack from a thread's native frames and its Python frames.

use py_spy::StackTrace;

use super::reader::{RawStack, Reading};
use super::symbols::{self, Symbols};
use crate::report::model::{Frame, Language, Origin};
use crate::watch::observed::Stack;

/// The function in which CPython runs Python code.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

pub fn deliver(Reading { stacks, holder, other_holder }: Reading, symbols: &mut Symbols) {
    for (raw, later) in stacks {
        later.get_or_init(|| stack(raw, symbols));
    }
    other_holder.get_or_init(|| {
        let tid = holder.as_ref()?.os_thread_id.unwrap_or(0) as u32;
        Some((
            tid,
            stack(RawStack { python: holder, is_whole: true, ..RawStack::default() }, symbols),
        ))
    });
}

fn stack(RawStack { native, python, is_whole, gap }: RawStack, symbols: &mut Symbols) -> Stack {
    let native = native.iter().flat_map(|address| symbols.frames(address)).collect();
    Stack {
        frames: interleave(native, python.as_ref()),
        is_whole,
        gap,
        holds_interpreter_lock: python.as_ref().is_some_and(|python| python.owns_gil),
        thread_name: python.and_then(|python| python.thread_name),
    }
}

/// Each native frame of the evaluator stands for a run of Python frames.
fn interleave(native: Vec<Frame>, python: Option<&StackTrace>) -> Vec<Frame> {
    let python = python.map(|python| python.frames.as_slice()).unwrap_or_default();
    let mut runs = python.split_inclusive(|frame| frame.is_entry || frame.is_shim_entry);
    let mut frames = Vec::new();
    for frame in native {
        match (frame.function.as_deref() == Some(EVALUATOR)).then(|| runs.next()).flatten() {
            Some(run) => frames.extend(run.iter().map(python_frame)),
            None => frames.push(frame),
        }
    }
    // Those that are left go as far out as the interpreter does.
    let end = frames.iter().rposition(|frame| {
        frame.origin == Origin::Interpreter || frame.language == Language::Python
    });
    let end = end.map_or(frames.len(), |end| end + 1);
    frames.splice(end..end, runs.flatten().map(python_frame));
    frames
}

fn python_frame(frame: &py_spy::Frame) -> Frame {
    Frame {
        language: Language::Python,
        origin: symbols::origin(&frame.filename),
        function: Some(frame.name.clone()),
        file: Some(frame.filename.clone()),
        line: u32::try_from(frame.line).ok().filter(|&line| line > 0),
        module: None,
        address: None,
    }
}
