//! A broken stream capture, in words.

use super::headline;
use crate::abi::{Call, Code, Role};
use crate::analysis::diagnosis::Diagnosis;
use crate::evidence::{CallSpan, Capture, CaptureMode};
use crate::report::model::{Finding, name_of};

const KEEP_OUT: &str = "Move the call out of the capture: allocate, synchronize and instantiate before it begins or after it ends.";

pub fn conflict(diagnosis: &Diagnosis, call: &CallSpan, capture: Option<&Capture>) -> Finding {
    let finding = match capture {
        None => {
            headline(diagnosis, format!("{} was refused because of a stream capture", call.call))
                .detail(format!("It returned {}. No capture was seen to break.", call.code))
                .remedy(advice(call.code).unwrap_or(KEEP_OUT))
        }
        Some(capture) if call.code == Code::STREAM_CAPTURE_INVALIDATED => headline(
            diagnosis,
            "a stream capture turned out to be broken".into(),
        )
        .detail(format!(
            "It was in {} mode, and its end returned {}.",
            name_of(capture.mode),
            call.code
        ))
        .detail("No call that watch wraps was refused because of it.")
        .remedy(
            "Check the result of every call in the capture: the first that fails has broken it.",
        ),
        Some(capture) => broken_by(diagnosis, call, capture),
    };
    let mode = capture.map(|capture| name_of(capture.mode));
    mode.into_iter()
        .fold(finding, |finding, mode| finding.evidence("mode", mode))
        .evidence("code", call.code.0)
}

fn broken_by(diagnosis: &Diagnosis, call: &CallSpan, capture: &Capture) -> Finding {
    let is_own = capture.begin.tid == call.tid;
    let usual = match call.call {
        _ if is_own => KEEP_OUT,
        Call::CtxSynchronize => {
            "Synchronizing a context breaks its captures in every mode. Synchronize a stream or an event instead."
        }
        _ if capture.mode == CaptureMode::Global => {
            "Capture in thread-local mode, or keep the other threads out of the driver meanwhile."
        }
        _ => "Keep other threads off the capturing stream, its events and the legacy stream.",
    };
    let whose = if is_own { "its own thread's" } else { "another thread's" };
    let verb = if call.call.role() == Role::EndCapture { "could not end" } else { "broke" };
    let capturer = diagnosis.threads.get(1).map_or("that thread".into(), |thread| thread.label());
    headline(diagnosis, format!("{} {verb} {whose} stream capture", call.call))
        .detail(format!(
            "It returned {} on {}, while {capturer} was capturing in {} mode.",
            call.code,
            diagnosis.threads[0].label(),
            name_of(capture.mode)
        ))
        .remedy(advice(call.code).unwrap_or(usual))
}

/// The advice of the codes that say what was wrong.
fn advice(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::STREAM_CAPTURE_MERGE => {
            "Two captures would have been merged. Let no stream of one capture wait for an event of another."
        }
        Code::STREAM_CAPTURE_UNMATCHED => "End the capture on the stream on which it began.",
        Code::STREAM_CAPTURE_UNJOINED => {
            "A stream was forked from the capture and never joined. Record an event on it, and make the capturing stream wait for that event before the capture ends."
        }
        Code::STREAM_CAPTURE_ISOLATION => {
            "A capturing stream may wait only for events of the same capture. Wait for outside work before the capture begins."
        }
        Code::STREAM_CAPTURE_IMPLICIT => {
            "The legacy stream was used while a blocking stream was being captured. Capture a non-blocking stream (cudaStreamNonBlocking), or keep off the legacy stream."
        }
        Code::CAPTURED_EVENT => {
            "The event was last recorded in a capture, so it cannot be queried or waited for. Use another event outside the capture."
        }
        Code::STREAM_CAPTURE_WRONG_THREAD => {
            "End the capture on the thread that began it, or begin it in relaxed mode (cudaStreamCaptureModeRelaxed)."
        }
        _ => return None,
    })
}
