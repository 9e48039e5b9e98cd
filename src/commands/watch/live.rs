//! What is said while the program runs: a stall, its end, and the state on demand.

use std::collections::HashSet;

use console::Term;

use crate::analysis::stalls::{self, Explained, State};
use crate::analysis::threads;
use crate::evidence::{Ending, Frame, Limits, Snapshot, WaitId};
use crate::report::model::{Finding, Kind, Severity, What, name_of, process_name};
use crate::report::text::Page;
use crate::report::view::Block;
use crate::units;

pub struct LiveReporter {
    limits: Limits,
    quiet: bool,
    simulated: bool,
    /// The causes that have been printed and have not ended, each with its stalls.
    open: Vec<(Identity, Vec<(u32, WaitId)>)>,
    /// The causes that have been printed in full.
    shown: Vec<Identity>,
    has_hang: bool,
    /// What has changed, and has not been printed yet.
    news: Vec<Explained>,
}

/// What stays the same about a finding while its time grows, and when its program is killed.
#[derive(Clone, PartialEq)]
struct Identity {
    kind: Kind,
    root: Option<(What, Option<String>, Option<Frame>)>,
}

impl Identity {
    fn of(finding: &Finding) -> Self {
        let root = finding
            .root
            .as_ref()
            .map(|it| (it.what, it.name.clone(), it.location.as_ref().map(Frame::key)));
        Self { kind: if finding.kind == Kind::LongWait { Kind::Hang } else { finding.kind }, root }
    }
}

impl LiveReporter {
    pub fn new(limits: Limits, quiet: bool, simulated: bool) -> Self {
        Self {
            limits,
            quiet,
            simulated,
            open: Vec::new(),
            shown: Vec::new(),
            has_hang: false,
            news: Vec::new(),
        }
    }

    /// Call it whenever the stalls have changed.
    pub fn update(&mut self, snapshots: &[Snapshot]) {
        let running =
            snapshots.iter().flat_map(|it| &it.processes).filter(|it| it.ending == Ending::Running);
        let running: HashSet<_> = running.map(|state| state.pid).collect();
        self.news =
            snapshots.iter().flat_map(|snapshot| stalls::explain(snapshot, self.limits)).collect();
        let goes_on = |it: &Explained| {
            it.state == State::Stuck && it.stalls.iter().any(|it| running.contains(&it.0))
        };
        self.has_hang = self.news.iter().any(goes_on);
    }

    /// Whether a process that still runs is stuck.
    pub fn has_hang(&self) -> bool {
        self.has_hang
    }

    pub fn has_shown(&self, finding: &Finding) -> bool {
        self.shown.contains(&Identity::of(finding))
    }

    /// The text to print, if there is any.
    pub fn take_news(&mut self) -> Option<String> {
        if self.news.is_empty() {
            return None;
        }
        let mut page = Page::for_terminal(&Term::stderr());
        let (news, mut still_open) = (std::mem::take(&mut self.news), HashSet::new());
        still_open.extend(
            news.iter().filter(|it| it.state != State::Ended).flat_map(|it| it.stalls.clone()),
        );
        for explained in news.into_iter().filter(|it| it.state != State::Undecided) {
            let (state, stalls, finding) =
                (explained.state, explained.stalls.clone(), explained.into_finding());
            let identity = Identity::of(&finding);
            let is_own =
                |open: &(Identity, Vec<_>)| open.1.iter().any(|stall| stalls.contains(stall));
            if state == State::Ended {
                if self.open.iter().any(is_own) {
                    let time = finding.evidence["blocked_ms"]
                        .as_f64()
                        .map(units::millis)
                        .unwrap_or_default();
                    let kind = name_of(finding.kind);
                    page.block(&self.heading(&format!(
                        "the {kind} is over. It ended after {time}, and the program went on."
                    )));
                }
                self.open.retain(|open| !is_own(open));
            } else if !self.open.iter().any(|open| open.0 == identity)
                && (!self.quiet || finding.severity == Severity::Error)
            {
                // A long step of a training loop comes round again and again.
                if self.shown.contains(&identity) {
                    page.block(&self.heading(&format!("again, {}", finding.message)));
                } else {
                    let time = finding.evidence["blocked_ms"]
                        .as_f64()
                        .map(units::millis)
                        .unwrap_or_default();
                    page.block(&self.heading(&format!("the program has been waiting for {time}")));
                    page.finding(&finding, None);
                    self.shown.push(identity.clone());
                }
                self.open.push((identity, stalls));
            }
        }
        self.open.retain(|open| open.1.iter().any(|stall| still_open.contains(stall)));
        Some(page.finish()).filter(|text| !text.is_empty())
    }

    pub fn dump(&self, snapshot: &Snapshot) -> String {
        let mut page = Page::for_terminal(&Term::stderr());
        for state in &snapshot.processes {
            let all: Vec<_> = threads::all(state).collect();
            if !all.is_empty() {
                page.block(
                    &self.heading(&format!("the state of {}", process_name(state.pid, state.rank))),
                );
                page.threads(&all);
            }
        }
        if snapshot
            .processes
            .iter()
            .flat_map(|state| &state.threads)
            .all(|thread| !thread.uses_cuda)
        {
            page.block(&self.heading("no running process has called CUDA"));
        }
        page.finish()
    }

    fn heading(&self, text: &str) -> Block {
        Block::Heading(format!(
            "gpu-streamdiag{}: {text}",
            if self.simulated { " (simulated)" } else { "" }
        ))
    }
}
