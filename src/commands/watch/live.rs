//! What is said while the program runs: a stall, its end, and the state on demand.

use std::collections::{BTreeSet, HashSet};

use console::Term;

use crate::analysis::stalls::{self, Explained, State};
use crate::analysis::threads;
use crate::evidence::{Ending, Frame, Limits, Snapshot, WaitId};
use crate::report::model::{Finding, Kind, Severity, ThreadState, What, name_of, process_name};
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
    /// Whether the standstill that goes on has been printed.
    is_still: bool,
    has_hang: bool,
    pub last_dump: Vec<ThreadState>,
    /// What has changed, and has not been printed yet.
    news: Option<Vec<Explained>>,
}

/// What stays the same about a finding while its time grows, and when its program is killed.
#[derive(Clone, PartialEq)]
struct Identity {
    kind: Kind,
    root: Option<(What, Option<String>, Option<Frame>)>,
    /// Where the processes of a standstill wait. One that is busy is in no place for long.
    places: BTreeSet<Option<String>>,
}

impl Identity {
    fn of(finding: &Finding) -> Self {
        if let Some(groups) = finding.evidence.get("groups").and_then(|it| it.as_array()) {
            let places =
                groups.iter().map(|it| (it["busy"] != true).then(|| it["place"].to_string()));
            return Self { kind: finding.kind, root: None, places: places.collect() };
        }
        let root = finding
            .root
            .as_ref()
            .map(|it| (it.what, it.name.clone(), it.location.as_ref().map(Frame::key)));
        Self {
            kind: if finding.kind == Kind::LongWait { Kind::Hang } else { finding.kind },
            root,
            places: BTreeSet::new(),
        }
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
            is_still: false,
            last_dump: Vec::new(),
            news: None,
        }
    }

    /// Call it whenever the stalls have changed.
    pub fn update<'a>(&mut self, snapshots: impl Iterator<Item = &'a Snapshot>) {
        let snapshots: Vec<_> = snapshots.collect();
        let running =
            snapshots.iter().flat_map(|it| &it.processes).filter(|it| it.ending == Ending::Running);
        let running: HashSet<_> = running.map(|state| state.pid).collect();
        let news = stalls::explain_all(snapshots, self.limits);
        let goes_on = |it: &Explained| {
            it.state == State::Stuck
                && (it.stalls.is_empty() || it.stalls.iter().any(|it| running.contains(&it.0)))
        };
        self.has_hang = news.iter().any(goes_on);
        self.news = Some(news);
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
        let (standstills, news): (Vec<_>, Vec<_>) =
            self.news.take()?.into_iter().partition(|it| it.stalls.is_empty());
        let (mut page, mut still_open) = (Page::for_terminal(&Term::stderr()), HashSet::new());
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
        self.tell_standstill(standstills, !still_open.is_empty(), &mut page);
        Some(page.finish()).filter(|text| !text.is_empty())
    }

    /// A slow data loader comes round again and again, so each place is printed only once.
    fn tell_standstill(&mut self, mut news: Vec<Explained>, has_stall: bool, page: &mut Page) {
        news.retain(|explained| explained.state != State::Ended);
        if news.is_empty() && std::mem::take(&mut self.is_still) && !has_stall {
            page.block(&self.heading("the standstill is over, and the job went on."));
        }
        for finding in news.into_iter().map(Explained::into_finding) {
            if !self.has_shown(&finding) && (!self.quiet || finding.severity == Severity::Error) {
                page.block(&self.heading("the job is at a standstill"));
                page.finding(&finding, None);
                self.shown.push(Identity::of(&finding));
                self.is_still = true;
            }
        }
    }

    /// Keeps the threads for the report, and gives the text to print.
    pub fn dump(&mut self, snapshot: &Snapshot) -> String {
        self.last_dump = threads::fold(snapshot.processes.iter().flat_map(threads::all).collect());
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
