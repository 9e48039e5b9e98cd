//! Stream captures that are broken, and by whom.

use crate::abi::{Call, Code, Role};
use crate::analysis::threads;
use crate::evidence::{CallSpan, Capture, CaptureMode, Process};
use crate::report::model::{Cause, Finding, Kind, ThreadRole, name_of};

const KEEP_OUT: &str = "Move the call out of the capture: allocate, synchronize and instantiate before it begins or after it ends.";

/// None for the end of a capture that a reported call has broken.
pub fn finding(
    process: &Process,
    call: &CallSpan,
    captures: &[Capture],
    follows_refusal: bool,
) -> Option<Finding> {
    let capture = captures.iter().min_by_key(|capture| distance(capture, call));
    let finding = match call.code {
        Code::STREAM_CAPTURE_INVALIDATED if follows_refusal => return None,
        Code::STREAM_CAPTURE_INVALIDATED => broken(call, capture?),
        _ => {
            refused(process, call, capture.filter(|capture| capture.result != Some(Code::SUCCESS)))
        }
    };
    let mut finding = finding.evidence("code", call.code.0);
    finding.threads.insert(0, threads::caller(process, call, ThreadRole::Caller));
    Some(finding)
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

fn refused(process: &Process, call: &CallSpan, capture: Option<&Capture>) -> Finding {
    let Some(capture) = capture else {
        return Finding::warning(
            Kind::CaptureConflict,
            format!("{} was refused because of a stream capture", call.call),
        )
        .detail(format!("It returned {}. No capture was seen to break.", call.code))
        .remedy(advice(call.code).unwrap_or(KEEP_OUT))
        .cause(Cause::Refused);
    };
    let capturer = threads::caller(process, &capture.begin, ThreadRole::Capturer);
    let (is_own, mode) = (capturer.tid == call.tid, name_of(capture.mode));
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
    let mut finding = Finding::error(
        Kind::CaptureConflict,
        format!("{} {verb} {whose} stream capture", call.call),
    )
    .detail(format!(
        "It returned {} on {}, while {} was capturing in {mode} mode.",
        call.code,
        threads::caller(process, call, ThreadRole::Caller).label(),
        if is_own { "that thread".into() } else { capturer.label() }
    ))
    .remedy(advice(call.code).unwrap_or(usual))
    .cause(if is_own { Cause::SameThread } else { Cause::OtherThread })
    .evidence("mode", mode);
    finding.threads.extend((!is_own).then_some(capturer));
    finding
}

fn broken(end: &CallSpan, capture: &Capture) -> Finding {
    let mode = name_of(capture.mode);
    Finding::error(Kind::CaptureConflict, "a stream capture turned out to be broken")
        .detail(format!("It was in {mode} mode, and its end returned {}.", end.code))
        .detail("No call that watch wraps was refused because of it.")
        .remedy(
            "Check the result of every call in the capture: the first that fails has broken it.",
        )
        .cause(Cause::Unknown)
        .evidence("mode", mode)
}
