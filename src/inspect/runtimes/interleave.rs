//! One stack from a thread's native frames and its Python frames.

use crate::evidence::{Frame, Language, Origin};

/// The function in which CPython runs Python code.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// Each native frame of the evaluator stands for a run of Python frames.
pub fn interleave(native: Vec<Frame>, runs: Vec<Vec<Frame>>) -> Vec<Frame> {
    let (mut runs, mut frames) = (runs.into_iter(), Vec::new());
    for frame in native {
        let is_evaluator =
            frame.function.as_deref().is_some_and(|name| name.starts_with(EVALUATOR));
        match is_evaluator.then(|| runs.next()).flatten() {
            Some(run) => frames.extend(run),
            None => frames.push(frame),
        }
    }
    // Those that are left go as far out as the interpreter does.
    let end = frames.iter().rposition(|frame| {
        frame.origin == Origin::Interpreter || frame.language == Language::Python
    });
    let end = end.map_or(frames.len(), |end| end + 1);
    frames.splice(end..end, runs.flatten());
    frames
}
