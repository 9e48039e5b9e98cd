//! Stream captures that are broken, and by whom.

use crate::abi::{Call, Code};
use crate::analysis::diagnosis::Diagnosis;
use crate::analysis::problem::Problem;
use crate::analysis::threads;
use crate::evidence::{CallSpan, Capture, CaptureMode, Process};
use crate::report::model::{Cause, Kind, Severity, ThreadRole};

/// None for the end of a capture that a reported call has broken.
pub fn diagnose(
    process: &Process,
    call: &CallSpan,
    captures: &[Capture],
    follows_refusal: bool,
) -> Option<Diagnosis> {
    let capture = captures.iter().min_by_key(|capture| distance(capture, call));
    let (capture, cause) = match (call.code, capture) {
        (Code::STREAM_CAPTURE_INVALIDATED, _) if follows_refusal => return None,
        (Code::STREAM_CAPTURE_INVALIDATED, _) => (Some(capture?), Cause::Unknown),
        (_, Some(broken)) if broken.result != Some(Code::SUCCESS) => (
            capture,
            if broken.begin.tid == call.tid { Cause::SameThread } else { Cause::OtherThread },
        ),
        _ => (None, Cause::Refused),
    };
    let severity = if capture.is_some() { Severity::Error } else { Severity::Warning };
    let problem = Problem::CaptureConflict { call: call.clone(), capture: capture.cloned() };
    let other = capture.filter(|_| cause == Cause::OtherThread);
    let threads = Vec::from_iter(
        other.map(|capture| threads::caller(process, &capture.begin, ThreadRole::Capturer)),
    );
    Some(Diagnosis {
        threads,
        ..Diagnosis::new(severity, Kind::CaptureConflict, problem).cause(cause)
    })
}

/// Which of several captures a call most likely ran into.
fn distance(Capture { begin, mode, .. }: &Capture, call: &CallSpan) -> usize {
    let ties = [
        begin.op.map(|op| op.stream) == call.op.map(|op| op.stream),
        call.call == Call::CtxSynchronize && begin.context == call.context,
        begin.tid == call.tid && *mode != CaptureMode::Relaxed,
        *mode == CaptureMode::Global,
    ];
    ties.iter().position(|&tie| tie).unwrap_or(ties.len())
}
