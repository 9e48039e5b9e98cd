//! A job that leaves the GPU alone, and in which no deadlock is proven: where each process is.

use std::time::Duration;

use serde_json::json;

use super::{Explained, State};
use crate::analysis::draft::Draft;
use crate::analysis::graph::{self, Search};
use crate::analysis::places::{self, Group};
use crate::analysis::scene::Scene;
use crate::analysis::{roots, rules, threads};
use crate::evidence::{Limits, Snapshot, Standstill, Stream, Times};
use crate::report::model::{Cause, Finding, Kind, Root, Severity, What};
use crate::units;

/// `message` says what was noticed. None if no process is left.
pub fn finding(snapshot: &Snapshot, message: String, time: Duration) -> Option<Draft> {
    let groups = places::groups(snapshot);
    let chief = places::chief(&groups);
    let (first, sentence) = (chief.first()?.members[0], places::sentence(&groups));
    let describe = |group: &&Group| {
        let place = group.location().map(|it| it.key().to_string());
        json!({"who": group.who(), "count": group.members.len(), "busy": group.is_busy, "place": place, "text": group.text()})
    };
    let candidates: Vec<_> = chief.iter().map(|group| root(group)).collect();
    let root = match &candidates[..] {
        [only] => only.clone(),
        _ => Root { exact: false, candidates, ..Root::new(What::Thread, first.pid, first.rank) },
    };
    let mut finding = Finding::warning(Kind::Standstill, message)
        .detail(format!("At the last look, {sentence}."))
        .root(root)
        .evidence("groups", Vec::from_iter(chief.iter().map(describe)))
        .evidence("blocked_ms", units::to_millis(time));

    // One process stands for each group. Python's locks have no owner, so every line may matter.
    let leads = chief.iter().filter_map(|it| Some(threads::of(it.members[0], it.thread?)));
    let others = chief.iter().flat_map(|group| {
        threads::all(group.members[0])
            .filter(|it| group.thread.is_none_or(|lead| lead.tid != it.tid))
    });
    finding.threads = threads::fold(leads.chain(others).collect());
    let mut draft = Draft::new(finding, first.pid, None, Times::once(time));
    draft.pids.extend(chief.iter().map(|group| group.members[0].pid));
    Some(draft)
}

fn root(group: &Group) -> Root {
    let state = group.members[0];
    Root {
        name: group.thread.and_then(|thread| thread.name.clone()),
        location: group.location().cloned(),
        tid: group.thread.map(|thread| thread.tid),
        count: group.members.len() as u64,
        exact: false,
        ..Root::new(What::Thread, state.pid, state.rank)
    }
}

/// Work that is still on the GPU, for which the job may be waiting outside the driver.
fn unfinished_work(snapshot: &Snapshot, limits: Limits) -> Option<String> {
    let is_held = |stream: &&Stream| stream.is_known_busy() && stream.lateness() >= limits.hang / 2;
    snapshot.processes.iter().flat_map(|state| &state.work.streams).find(is_held)?;
    let scene = Scene::of(&snapshot.processes, limits);
    let graph = rules::draw(&scene);
    let search = Search::new(&scene, &graph);
    let last = scene.processes.iter().find_map(|subject| {
        let stream = subject.streams().find(is_held)?;
        Some(subject.op_node(stream, stream.ops.last()?))
    })?;
    let graph::Cause::Candidates(nodes) = search.trace(last).cause else { return None };
    let root = roots::of_candidates(&scene, &nodes);
    let (subject, at) = (roots::subject(&root), places::at(root.location.as_ref()));
    root.what.is_on_device().then(|| format!("The GPU has not finished {subject}{at}."))
}

pub fn explain(snapshot: &Snapshot, standstill: Standstill, limits: Limits) -> Option<Explained> {
    // A job that waits in the driver is not idle, and its wait has a timeout of its own.
    let mut threads = snapshot.processes.iter().flat_map(|state| &state.threads);
    let waits = threads.any(|it| it.call.is_some() && !it.is_polling && !it.has_moved());
    if standstill.is_unsure || waits {
        return None;
    }
    let time = units::duration(standstill.time);
    let message = format!("the job has given the GPU no work for {time}");
    let mut draft = finding(snapshot, message, standstill.time)?;
    let mut finding = draft.finding.cause(Cause::Idle).evidence("ended", standstill.has_ended);
    finding = unfinished_work(snapshot, limits).into_iter().fold(finding, Finding::detail);
    let state = match (standstill.is_overdue(), standstill.has_ended) {
        (false, _) => State::Harmless,
        (true, false) => State::Stuck,
        (true, true) => State::Ended,
    };
    finding = match (state, standstill.timeout) {
        (State::Harmless, None) => finding
            .remedy("If the job must never be idle for this long, say so with --idle-timeout."),
        (State::Harmless, Some(timeout)) => {
            finding.remedy(format!("It counts as a hang after {}.", units::duration(timeout)))
        }
        _ => Finding { kind: Kind::Hang, ..finding }.remedy(
            "Look at what those lines wait for. If such a pause is expected, raise --idle-timeout.",
        ),
    };
    match state {
        State::Stuck => finding.severity = Severity::Error,
        State::Ended => {
            finding = finding.detail(format!("It ended after {time}, and the program went on."))
        }
        _ => {}
    }
    draft.finding = finding;
    Some(Explained::of_standstill(draft, state))
}
