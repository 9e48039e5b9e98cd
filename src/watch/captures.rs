//! A process's stream captures, and which of them a refused call ran into.

use std::collections::VecDeque;

use super::observed::{Act, Capture, Incident};
use crate::abi::Call;
use crate::abi::Code;

pub const GLOBAL: u64 = 0;
pub const RELAXED: u64 = 2;
const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub struct Captures {
    /// Those in progress, and the last that failed.
    kept: VecDeque<Capture>,
    refusals_ns: VecDeque<(u64, u64)>,
}

impl Captures {
    pub fn began(&mut self, act: &Act) {
        // A capture is over if its stream can begin another, though its end was not seen.
        self.kept.retain(|old| old.end.get().is_some() || old.begin.note.stream != act.note.stream);
        keep(&mut self.kept, Capture { begin: act.clone(), end: Default::default() });
    }

    pub fn ended(&mut self, act: &Act) {
        if let Some(capture) =
            self.in_progress().find(|capture| capture.begin.note.stream == act.note.stream)
        {
            capture.end.get_or_init(|| (act.note.ended_ns, act.code()));
        }
        self.kept.retain(|capture| capture.end.get().is_none_or(|end| end.1 != Code::SUCCESS));
    }

    pub fn refused(&mut self, act: &Act) {
        keep(&mut self.refusals_ns, (act.note.began_ns, act.note.ended_ns));
    }

    pub fn in_progress(&mut self) -> impl Iterator<Item = &mut Capture> {
        self.kept.iter_mut().filter(|capture| capture.end.get().is_none())
    }

    /// Threads note their calls in any order, so ask this only once the others have had time to.
    pub fn explain(&self, act: &Act) -> Option<Incident> {
        let note = &act.note;
        let during = self.kept.iter().filter(|capture| capture.spans(note.began_ns, note.ended_ns));
        if act.code() == Code::STREAM_CAPTURE_INVALIDATED {
            let capture =
                during.into_iter().find(|capture| capture.begin.note.stream == note.stream)?;
            let has_culprit = self.refusals_ns.iter().any(|&(from, to)| capture.spans(from, to));
            return (!has_culprit).then(|| Incident::BrokenCapture(Box::new(capture.clone())));
        }
        let closeness = |capture: &&Capture| {
            let begin = &capture.begin.note;
            let whole_context = act.call == Call::CtxSynchronize && begin.context == note.context;
            let ties = [
                begin.stream == note.stream,
                whole_context,
                begin.tid == note.tid && begin.extra != RELAXED,
                begin.extra == GLOBAL,
            ];
            ties.iter().position(|&tie| tie).unwrap_or(ties.len())
        };
        Some(Incident::Refused(during.min_by_key(closeness).cloned().map(Box::new)))
    }
}

impl Capture {
    fn spans(&self, from_ns: u64, to_ns: u64) -> bool {
        self.begin.note.began_ns <= to_ns && self.end.get().is_none_or(|end| from_ns <= end.0)
    }
}

fn keep<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() >= MOST_KEPT {
        list.pop_front();
    }
    list.push_back(item);
}
