//! What the waits that have outlasted their timeout come down to. Waits with one cause make one finding.

mod chain;
mod locks;
mod look;
pub(super) mod ranks;
mod standstill;
mod verdict;

use std::collections::{BTreeMap, HashSet};

use super::draft::Draft;
use super::graph::{Cause, Rule, Search, Trace};
use super::scene::{Node, Scene, Subject};
use super::{places, rules, threads};
use crate::evidence::{Ending, Limits, Snapshot, Stall, Times, WaitId, WaitKind};
use crate::report::model::{Finding, Kind, Severity, ThreadRole, ThreadState, What};
use crate::units;

/// A finding has the threads of this many processes.
const MOST_PROCESSES: usize = 16;
const RAISE_TIMEOUT: &str = "If waits of this length are expected, raise --hang-timeout.";

/// One cause.
pub struct Explained {
    pub(super) draft: Draft,
    /// The stalls that it accounts for, by process id. A standstill has none.
    pub stalls: Vec<(u32, WaitId)>,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Nothing shows that it will end.
    Stuck,
    /// The work that is waited for makes progress, or the stall is only a suspicion.
    Harmless,
    /// The work has stood still for a good part of the timeout, and the next snapshot will tell.
    Undecided,
    Ended,
}

impl Explained {
    fn of_standstill(draft: Draft, state: State) -> Self {
        Self { draft, stalls: Vec::new(), state }
    }

    pub fn into_finding(self) -> Finding {
        self.draft.finish()
    }
}

/// A waiting thread or stall, and where its wait leads.
struct Party<'a> {
    node: Node,
    stall: Option<&'a Stall>,
    trace: Trace,
}

/// All that waits for one cause, the stall that has lasted longest first.
struct Group<'a> {
    scene: &'a Scene<'a>,
    search: &'a Search<'a>,
    parties: Vec<Party<'a>>,
}

/// The stalls of all the snapshots, and then what a standstill adds to them.
pub fn explain_all<'a>(
    snapshots: impl IntoIterator<Item = &'a Snapshot>,
    limits: Limits,
) -> Vec<Explained> {
    let (idle, stalled): (Vec<_>, Vec<_>) =
        snapshots.into_iter().partition(|snapshot| snapshot.standstill.is_some());
    let stalls = |snapshot: &Snapshot| {
        let mut explained = match snapshot.look {
            Some(look) => look::explain(snapshot, look, limits),
            None => explain(snapshot, limits),
        };
        add_places(snapshot, &mut explained);
        explained
    };
    let mut all: Vec<_> = stalled.into_iter().flat_map(stalls).collect();
    for (snapshot, standstill) in idle.into_iter().filter_map(|it| Some((it, it.standstill?))) {
        if standstill.has_ended {
            all.extend(standstill::explain(snapshot, standstill, limits));
            continue;
        }
        all.extend(locks::deadlocks(snapshot, standstill, limits, &deadlocked(&all)));
        // A stall that goes on says more, but a warning does not stand in for an error.
        let says_more = |it: &Explained| {
            it.state != State::Ended
                && (!standstill.is_overdue() || it.draft.finding.severity == Severity::Error)
        };
        if !all.iter().any(says_more) {
            all.extend(standstill::explain(snapshot, standstill, limits));
        }
    }
    all
}

/// Where NCCL's calls do not say which rank is to blame, the stacks may.
fn add_places(snapshot: &Snapshot, explained: &mut [Explained]) {
    let states = snapshot.processes.iter().filter(|it| it.rank.is_some() && !it.threads.is_empty());
    let groups = places::among(states);
    if groups.iter().all(|it| it.members[0].rank == groups[0].members[0].rank) {
        return;
    }
    let sentence = format!("At the time, {}.", places::sentence(&groups));
    for Explained { draft, stalls, .. } in explained {
        if !stalls.is_empty()
            && !matches!(draft.finding.kind, Kind::RankMissing | Kind::CollectiveMismatch)
        {
            draft.finding = draft.finding.clone().detail(&sentence);
        }
    }
}

/// The process and thread ids in the deadlocks that go on.
fn deadlocked(all: &[Explained]) -> HashSet<(u32, u32)> {
    let stuck = all.iter().filter(|it| it.state == State::Stuck).map(|it| &it.draft.finding);
    let roots = stuck.filter_map(|it| match it.kind {
        Kind::Deadlock => it.root.as_deref(),
        // A missing rank has what it waits for as its member.
        Kind::RankMissing => it
            .root
            .as_ref()?
            .members
            .last()
            .filter(|it| matches!(it.what, What::Cycle | What::Lock)),
        _ => None,
    });
    let members = roots.flat_map(|root| root.members.iter().chain([root]));
    members.filter_map(|member| Some((member.pid, member.tid?))).collect()
}

pub fn explain(snapshot: &Snapshot, limits: Limits) -> Vec<Explained> {
    let scene = Scene::of(&snapshot.processes, limits);
    let graph = rules::draw(&scene);
    let search = Search::new(&scene, &graph);
    let (mut explained, mut groups) = (Vec::new(), BTreeMap::<Cause, Vec<Party>>::new());
    for subject in &scene.processes {
        let mut add = |node, stall| {
            let trace = search.trace(node);
            groups.entry(trace.cause.clone()).or_default().push(Party { node, stall, trace });
        };
        for stall in &subject.state.stalls {
            match start_of(subject, stall) {
                Some(node) => add(node, Some(stall)),
                None => explained.extend(unlinked(subject, stall)),
            }
        }
        let has_stall = |tid| {
            subject
                .state
                .stalls
                .iter()
                .any(|it| it.wait.kind <= WaitKind::Polling && it.wait.span.tid == tid)
        };
        subject
            .calls
            .iter()
            .filter(|call| !has_stall(call.tid))
            .for_each(|call| add(subject.thread_node(call.tid), None));
    }
    for mut parties in
        groups.into_values().filter(|parties| parties.iter().any(|it| it.stall.is_some()))
    {
        // A callback is the far end of a wait, so the chain starts from a call where there is one.
        parties.sort_by_key(|Party { node, stall, trace }| {
            let wait = stall.map(|it| {
                (
                    it.has_ended,
                    it.wait.kind == WaitKind::Callback,
                    // A watchdog's polling says less than the wait of the program's own thread.
                    it.wait.kind == WaitKind::Polling,
                    std::cmp::Reverse(it.wait.span.time),
                )
            });
            // A rank that is missed may wait for the same cause, but the others' chain says more.
            let misses_rank =
                trace.path.iter().any(|step| step.1.is_some_and(|it| it.rule == Rule::Missing));
            (!misses_rank, stall.is_none(), wait, *node)
        });
        explained.push(Group { scene: &scene, search: &search, parties }.explain());
    }
    if let Some(first) = explained.first_mut() {
        first.draft.times.add(snapshot.repeats);
    }
    explained
}

/// The node at which a stall enters the graph.
fn start_of(subject: &Subject, Stall { wait, .. }: &Stall) -> Option<Node> {
    match wait.kind {
        WaitKind::Call | WaitKind::Callback | WaitKind::Polling => {
            Some(subject.thread_node(wait.span.tid))
        }
        WaitKind::AwaitingCallback => subject.unfinished(wait.span.op?),
        WaitKind::LostCallback | WaitKind::Silence => None,
    }
}

/// A stall that waits for nothing which could still happen.
fn unlinked(subject: &Subject, stall: &Stall) -> Option<Explained> {
    let (state, span) = (subject.state, &stall.wait.span);
    let is_suspicion = stall.wait.kind != WaitKind::LostCallback;
    // A program that goes on, or ends by itself, was not waiting to be woken.
    if is_suspicion && (stall.has_ended || matches!(state.ending, Ending::Exited(_))) {
        return None;
    }
    let mut finding = verdict::lost_wakeup(&stall.wait)?.call(span.call);
    let site = state.stacks.location(span.stack);
    finding = finding.root(super::roots::of_call(state.pid, state.rank, span, site));
    finding.threads = threads::fold(threads::all(state).collect());
    let draft =
        Draft::new(timed(finding, stall), state.pid, site, Times::once(span.time)).located();
    let outcome = if stall.has_ended {
        State::Ended
    } else if is_suspicion {
        State::Harmless
    } else {
        State::Stuck
    };
    Some(Explained { draft, stalls: vec![(state.pid, stall.wait.id())], state: outcome })
}

fn timed(mut finding: Finding, stall: &Stall) -> Finding {
    let time = stall.wait.span.time;
    if stall.has_ended {
        // Ranks that disagree have computed something wrong, even if they got past it.
        if !finding.evidence.contains_key("camps") {
            finding.severity = Severity::Warning;
        }
        finding = finding
            .detail(format!("It ended after {}, and the program went on.", units::duration(time)));
    }
    finding.evidence("ended", stall.has_ended).evidence("blocked_ms", units::to_millis(time))
}

impl<'a> Group<'a> {
    fn lead(&self) -> (&Party<'a>, &'a Stall) {
        let stall = self.parties.iter().find_map(|party| party.stall);
        (&self.parties[0], stall.expect("a group has a stall"))
    }

    fn explain(self) -> Explained {
        let (scene, (lead, stall)) = (self.scene, self.lead());
        let verdict::Verdict { mut finding, site, mut state } = verdict::of(&self);
        // A missing rank has what it waits for as its member.
        let root = finding.root.as_deref();
        let end =
            root.and_then(|it| if it.what == What::Rank { it.members.last() } else { Some(it) });
        finding.chain = chain::links(scene, &lead.trace, Some(stall), end);
        finding.threads = self.threads();
        if let Some(holder) = finding.threads.iter().find(|thread| thread.holds_interpreter_lock) {
            let tid = holder.tid;
            finding = finding.evidence("interpreter_lock_holder", tid);
        }
        let was_killed = matches!(scene.state(lead.node).ending, Ending::Killed(_));
        if stall.has_ended {
            state = State::Ended;
        } else if finding.severity == Severity::Warning && state == State::Stuck && was_killed {
            finding.severity = Severity::Error;
            if finding.kind == Kind::LongWait {
                finding.kind = Kind::Hang;
            }
            finding = finding.detail("The program was killed while it was still waiting.");
        }
        let pid = |party: &Party| scene.state(party.node).pid;
        let mut draft = Draft::new(
            timed(finding, stall),
            pid(lead),
            site.as_ref(),
            Times::once(stall.wait.span.time),
        );
        draft.pids.extend(self.parties.iter().map(pid));
        let stalls =
            self.parties.iter().filter_map(|party| Some((pid(party), party.stall?.wait.id())));
        Explained { draft, stalls: stalls.collect(), state }
    }

    /// The threads on the lead's path from the cause back, then the other parties, then the rest of
    /// their processes.
    fn threads(&self) -> Vec<ThreadState> {
        let (scene, lead) = (self.scene, self.lead().0);
        let mut nodes: Vec<_> = lead.trace.path.iter().rev().map(|step| step.0).collect();
        nodes
            .sort_by_key(|&node| scene.thread(node).is_none_or(|thread| thread.callback.is_none()));
        nodes.extend(self.parties.iter().map(|party| party.node));
        // A few of the waiting ranks stand for the rest.
        let mut shown = HashSet::new();
        nodes.retain(|it| {
            shown.contains(&it.process)
                || (shown.len() < MOST_PROCESSES && shown.insert(it.process))
        });
        let mut involved: Vec<_> = nodes.iter().map(|node| node.process).collect();
        involved.sort_unstable();
        involved.dedup();
        for subject in involved.into_iter().map(|index| &scene.processes[index]) {
            let others = subject.state.threads.iter().filter(|it| it.uses_cuda || it.holds_gil);
            let mut others: Vec<_> = others.map(|thread| subject.thread_node(thread.tid)).collect();
            others.sort_unstable();
            nodes.extend(others);
        }
        // A victim's wait passes through another thread's call.
        let is_in_call = |node| scene.thread(node).is_some_and(|thread| thread.call.is_some());
        let victims: HashSet<_> = (self.parties.iter())
            .filter(|party| {
                party.trace.path.iter().any(|step| step.0 != party.node && is_in_call(step.0))
            })
            .filter(|party| party.trace.path.last().is_none_or(|last| last.0 != party.node))
            .map(|party| party.node)
            .collect();
        let mut seen = HashSet::new();
        let state = |node: Node| {
            let mut thread = threads::of(scene.state(node), scene.thread(node)?);
            if thread.role == ThreadRole::Caller && victims.contains(&node) {
                thread.role = ThreadRole::Victim;
            }
            Some(thread)
        };
        threads::fold(
            nodes.into_iter().filter(|&node| seen.insert(node)).filter_map(state).collect(),
        )
    }
}
