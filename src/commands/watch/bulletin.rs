//! What is said while the program runs: a standstill, its end, and the state on demand.

use std::collections::HashMap;
use std::time::Instant;

use console::Term;

use crate::analysis::watch::{standstill, threads};
use crate::report::model::{Frame, Kind, Severity, name_of};
use crate::report::text::Page;
use crate::report::view::Block;
use crate::report::view::watch::process_name;
use crate::units;
use crate::watch::observed::{ActId, Doing, Fate, Log, Snapshot, Standstill};
use crate::watch::{PATIENCE, Watcher};

pub struct Bulletin {
    quiet: bool,
    simulated: bool,
    /// The standstills that have not ended.
    open: HashMap<(u32, ActId), Stage>,
    /// The places that have been shown in full.
    shown: Vec<(Kind, Option<Frame>)>,
    dump: Option<(Instant, Vec<(u32, Snapshot)>)>,
}

#[derive(Clone, Copy)]
enum Stage {
    AwaitingStacks(Instant),
    /// With the kind under which it was printed, if it was.
    Told(Option<Kind>),
}

impl Bulletin {
    pub fn new(quiet: bool, simulated: bool) -> Self {
        Self { quiet, simulated, open: HashMap::new(), shown: Vec::new(), dump: None }
    }

    pub fn begin_dump(&mut self, snapshots: Vec<(u32, Snapshot)>) {
        self.dump = Some((Instant::now(), snapshots));
    }

    /// The text to print, if anything has changed. It may be empty.
    pub fn news(&mut self, watcher: &Watcher) -> Option<String> {
        let mut page = Page::for_terminal(&Term::stderr());
        let mut has_changed = false;
        for log in watcher.current_logs() {
            for still in &log.standstills {
                has_changed |= self.follow(log, still, &mut page);
            }
        }
        let is_ready = |(since, snapshots): &mut (Instant, Vec<(u32, Snapshot)>)| {
            since.elapsed() >= PATIENCE
                || snapshots.iter().all(|(_, snapshot)| snapshot.is_complete())
        };
        if let Some((_, snapshots)) = self.dump.take_if(is_ready) {
            self.dump(watcher, &snapshots, &mut page);
            has_changed = true;
        }
        has_changed.then(|| page.finish())
    }

    /// Whether a standstill that is more than a suspicion has been told, and goes on.
    pub fn has_hang(&self, watcher: &Watcher) -> bool {
        watcher.current_logs().any(|log| {
            let is_told = |still: &Standstill| {
                matches!(self.open.get(&(log.pid, still.wait.act.id())), Some(Stage::Told(_)))
            };
            let goes_on =
                |still: &Standstill| !still.has_ended && still.wait.doing != Doing::Silence;
            log.fate == Fate::Running
                && log.standstills.iter().any(|still| goes_on(still) && is_told(still))
        })
    }

    fn follow(&mut self, log: &Log, still: &Standstill, page: &mut Page) -> bool {
        let key = (log.pid, still.wait.act.id());
        let process = process_name(log.pid, log.rank);
        if still.has_ended {
            let stage = self.open.remove(&key);
            if let Some(Stage::Told(Some(kind))) = stage {
                let time = units::duration(still.wait.act.time);
                page.block(&self.heading(&format!(
                    "the {} in {process} has ended after {time}",
                    name_of(kind)
                )));
            }
            return stage.is_some();
        }
        let Stage::AwaitingStacks(since) =
            *self.open.entry(key).or_insert(Stage::AwaitingStacks(Instant::now()))
        else {
            return false;
        };
        if !still.snapshot.is_complete() && since.elapsed() < PATIENCE {
            return false;
        }
        let draft =
            standstill::drafts(log).into_iter().find(|(other, _)| std::ptr::eq(*other, still));
        let draft = draft
            .map(|(_, draft)| draft)
            .filter(|draft| !self.quiet || draft.finding.severity == Severity::Error);
        self.open.insert(key, Stage::Told(draft.as_ref().map(|draft| draft.finding.kind)));
        if let Some(draft) = draft {
            let place = (draft.finding.kind, draft.site);
            // A long step of a training loop comes round again and again.
            if draft.finding.severity == Severity::Warning && self.shown.contains(&place) {
                page.block(&self.heading(&format!("{process}: {}", draft.finding.message)));
            } else {
                page.block(&self.heading(&format!("{process} stands still")));
                page.finding(&draft.finding, None);
                self.shown.extend(Some(place).filter(|place| !self.shown.contains(place)));
            }
        }
        true
    }

    fn dump(&self, watcher: &Watcher, snapshots: &[(u32, Snapshot)], page: &mut Page) {
        if snapshots.is_empty() {
            page.block(&self.heading("no running process has called CUDA"));
        }
        for (pid, snapshot) in snapshots {
            let Some(log) = watcher.logs().filter(|log| log.pid == *pid).last() else { continue };
            page.block(&self.heading(&format!("the state of {}", process_name(log.pid, log.rank))));
            threads::all(log, snapshot).iter().for_each(|thread| page.thread(thread));
        }
    }

    fn heading(&self, text: &str) -> Block {
        Block::Heading(format!(
            "gpu-streamdiag{}: {text}",
            if self.simulated { " (simulated)" } else { "" }
        ))
    }
}
