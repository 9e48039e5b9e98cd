//! Deadlocks on the host: a cycle of threads, or a lock that nobody can release.

use std::collections::{BTreeMap, HashSet};

use super::verdict::{self, Verdict};
use super::{Explained, State, chain};
use crate::analysis::draft::Draft;
use crate::analysis::graph::{self, Search, Trace};
use crate::analysis::scene::{Node, Part, Scene};
use crate::analysis::{places, roots, rules, threads};
use crate::evidence::{Blocker, Limits, Owner, Snapshot, Standstill, Times};
use crate::report::model::{Cause, Finding, Kind, Root, process_name};
use crate::units;

/// The deadlocks that two samples of a standstill prove, less those among the threads of `known`.
pub fn deadlocks(
    snapshot: &Snapshot,
    standstill: Standstill,
    limits: Limits,
    known: &HashSet<(u32, u32)>,
) -> Vec<Explained> {
    let scene = Scene::of(&snapshot.processes, limits);
    let graph = rules::draw_host(&scene);
    let search = Search::new(&scene, &graph);
    let mut groups = BTreeMap::<graph::Cause, Vec<Trace>>::new();
    for subject in &scene.processes {
        for thread in subject.state.threads.iter().filter(|thread| thread.blocker.is_some()) {
            let trace = search.trace(subject.thread_node(thread.tid));
            if is_proven(&scene, &trace) {
                groups.entry(trace.cause.clone()).or_default().push(trace);
            }
        }
    }
    let is_known = |trace: &Trace| {
        let node = trace.path[0].0;
        scene.thread(node).is_some_and(|it| known.contains(&(scene.state(node).pid, it.tid)))
    };
    let groups = groups.into_values().filter(|traces| !traces.iter().any(is_known));
    groups.filter_map(|traces| explain(&scene, &traces, standstill)).collect()
}

fn is_proven(scene: &Scene, trace: &Trace) -> bool {
    let is_dead_end = match &trace.cause {
        graph::Cause::Cycle(_) => true,
        graph::Cause::Candidates(nodes) => matches!(nodes[0].part, Part::Lock(_)),
    };
    let mut threads = trace.path.iter().filter_map(|step| scene.thread(step.0));
    // A thread that holds the GIL and has woken may have let go of it meanwhile.
    is_dead_end
        && threads.all(|thread| {
            thread.motion.is_some_and(|motion| {
                !motion.still.is_zero()
                    && (thread.blocker == Some(Blocker::Gil) || !motion.is_busy())
            })
        })
}

fn explain(scene: &Scene, traces: &[Trace], standstill: Standstill) -> Option<Explained> {
    // The chain starts from a main thread if one waits, since that is the wait which people notice.
    let is_main = |node: Node| node.part == Part::Thread(scene.state(node).pid);
    let is_own = |node| roots::of_node(scene, node).location.is_some_and(|it| it.is_telling());
    let lead = traces.iter().min_by_key(|trace| {
        let start = trace.path[0].0;
        (!is_own(start), !is_main(start), trace.path.len(), start)
    })?;
    let Verdict { mut finding, site, .. } = match lead.cause {
        graph::Cause::Cycle(_) => verdict::deadlock(scene, &lead.path),
        graph::Cause::Candidates(_) => abandoned(scene, lead)?,
    };
    finding.chain = chain::links(scene, lead, None, None);
    let mut seen = HashSet::new();
    let nodes = lead.path.iter().rev().chain(traces.iter().map(|trace| &trace.path[0]));
    let nodes: Vec<_> = nodes.map(|step| step.0).filter(|&node| seen.insert(node)).collect();
    let state = |&node: &Node| Some(threads::of(scene.state(node), scene.thread(node)?));
    let mut shown: Vec<_> = nodes.iter().filter_map(state).collect();

    // A parent often waits through a queue or a pipe, which has no owner to follow.
    let pids: HashSet<_> = nodes.iter().map(|&node| scene.state(node).pid).collect();
    let parent = scene.state(lead.path[0].0).parent.filter(|parent| !pids.contains(parent));
    if let Some(parent) = scene.processes.iter().find(|it| Some(it.state.pid) == parent)
        && let Some(main) = parent.thread(parent.state.pid).map(|it| threads::of(parent.state, it))
        && let Some(place) = main.location.as_ref().filter(|place| place.is_users())
    {
        let (name, place) = (process_name(main.pid, main.rank), place.short_with_function());
        finding = finding.detail(format!("Its parent, {name}, is at {place}."));
        shown.push(main);
    }
    finding.threads = threads::fold(shown);
    let finding =
        finding.evidence("ended", false).evidence("blocked_ms", units::to_millis(standstill.time));
    let pid = scene.state(lead.path[0].0).pid;
    let mut draft = Draft::new(finding, pid, site.as_ref(), Times::once(standstill.time));
    draft.pids.extend(pids);
    Some(Explained::of_standstill(draft, State::Stuck))
}

/// The verdict on a wait that ends at a lock which nobody can release. None for any other.
pub fn abandoned(scene: &Scene, trace: &Trace) -> Option<Verdict> {
    let [.., (waiter, _), (node, _)] = trace.path[..] else { return None };
    let (lock, state) = (scene.lock(node)?, scene.state(node));
    let site = roots::of_node(scene, waiter).location;
    let (noun, process) = (roots::lock_noun(lock.kind), process_name(state.pid, state.rank));
    let at = places::at(site.as_ref());
    let (finding, owner) = match lock.owner {
        Owner::BeforeFork(tid) => (
            Finding::error(Kind::Deadlock, format!("{process} waits{at} for a {noun} that was left locked by a fork"))
                .detail("A fork copies each lock as it is, but not the thread that would release it.")
                .remedy("Start workers with spawn or forkserver, as multiprocessing_context=\"spawn\" does for a DataLoader, or fork before any thread is started.")
                .cause(Cause::ForkedLock),
            tid,
        ),
        Owner::Gone(tid) => (
            Finding::error(Kind::Deadlock, format!("{process} waits{at} for a {noun} whose owner has ended"))
                .remedy("Release the lock on every path, with a guard. If its owner can be killed, make it a robust mutex.")
                .cause(Cause::AbandonedLock),
            tid,
        ),
        _ => return None,
    };
    let tid = scene.thread(waiter).map(|thread| thread.tid);
    let root = Root { location: site.clone(), tid, ..roots::of_node(scene, node) };
    Some(Verdict {
        finding: finding.root(root).evidence("owner", owner),
        site,
        state: State::Stuck,
    })
}
