//! A process's stream captures, and which of them were in progress during a call.

use std::collections::VecDeque;

use crate::abi::{Code, Role};
use crate::evidence::{CallSpan, Capture, CaptureMode, Facts};

const MOST_KEPT: usize = 1024;
const MOST_LISTED: usize = 16;

#[derive(Default)]
pub struct Captures {
    /// Those in progress and the last that failed, each with the time of its end.
    kept: VecDeque<(Capture, Option<u64>)>,
    refusals_ns: VecDeque<(u64, u64)>,
}

fn stream(call: &CallSpan) -> Option<u32> {
    call.op.map(|op| op.stream)
}

fn interval(call: &CallSpan) -> (u64, u64) {
    (call.began_ns, call.ended_ns.unwrap_or(u64::MAX))
}

fn spans((capture, ended_ns): &(Capture, Option<u64>), (from_ns, to_ns): (u64, u64)) -> bool {
    capture.begin.began_ns <= to_ns && ended_ns.is_none_or(|ended_ns| from_ns <= ended_ns)
}

impl Captures {
    pub fn began(&mut self, begin: &CallSpan, mode: u64) {
        let mode = match mode {
            0 => CaptureMode::Global,
            1 => CaptureMode::ThreadLocal,
            _ => CaptureMode::Relaxed,
        };
        // A capture is over if its stream can begin another, though its end was not seen.
        self.kept
            .retain(|(old, ended_ns)| ended_ns.is_some() || stream(&old.begin) != stream(begin));
        keep(&mut self.kept, (Capture { begin: begin.clone(), mode, result: None }, None));
    }

    /// Gives the capture that has ended.
    pub fn ended(&mut self, end: &CallSpan) -> Option<Capture> {
        let mut in_progress = self.kept.iter_mut().filter(|(_, ended_ns)| ended_ns.is_none());
        let (capture, ended_ns) = in_progress.find(|kept| stream(&kept.0.begin) == stream(end))?;
        (capture.result, *ended_ns) = (Some(end.code), end.ended_ns);
        let capture = capture.clone();
        // One that a refused call ran into is kept, to show that it survived.
        let refusals = &self.refusals_ns;
        self.kept.retain(|kept| {
            kept.0.result != Some(Code::SUCCESS) || refusals.iter().any(|&at| spans(kept, at))
        });
        Some(capture)
    }

    pub fn refused(&mut self, call: &CallSpan) {
        keep(&mut self.refusals_ns, interval(call));
    }

    /// Threads record their calls in any order, so ask this only once the others have had time to.
    pub fn facts(&self, call: &CallSpan) -> Facts {
        let is_end = call.call.role() == Role::EndCapture;
        let during = self.kept.iter().filter(|kept| spans(kept, interval(call)));
        let during: Vec<_> =
            during.filter(|kept| !is_end || stream(&kept.0.begin) == stream(call)).collect();
        let is_refusal =
            |&at: &(u64, u64)| at != interval(call) && during.iter().any(|kept| spans(kept, at));
        Facts::CaptureError {
            follows_refusal: is_end && self.refusals_ns.iter().any(is_refusal),
            captures: during.iter().take(MOST_LISTED).map(|kept| kept.0.clone()).collect(),
        }
    }
}

fn keep<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() >= MOST_KEPT {
        list.pop_front();
    }
    list.push_back(item);
}
