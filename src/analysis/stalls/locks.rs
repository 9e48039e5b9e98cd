//! Deadlocks on the host: a cycle of threads, or a lock that nobody can release.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::{chain, verdict};
use crate::analysis::diagnosis::{Diagnosis, Source, State, Waiting};
use crate::analysis::graph::{self, Search, Trace};
use crate::analysis::problem::Problem;
use crate::analysis::scene::{Node, Part, Scene};
use crate::analysis::{roots, rules, threads};
use crate::evidence::{Blocker, Limits, Lock, Owner, Snapshot, Times};
use crate::report::model::{Cause, Kind, Root, What};

/// The deadlocks that two samples of a standstill prove, less those among the threads of `known`.
pub fn deadlocks(
    snapshot: &Snapshot,
    time: Duration,
    limits: Limits,
    source: Source,
    known: &HashSet<(u32, u32)>,
) -> Vec<Diagnosis> {
    let scene = Scene::of(&snapshot.processes, limits);
    let graph = rules::draw_host(&scene);
    let search = Search::new(&scene, &graph);
    let mut groups = BTreeMap::<graph::Cause, Vec<Trace>>::new();
    for view in &scene.processes {
        for thread in view.state.threads.iter().filter(|thread| thread.blocker.is_some()) {
            let trace = search.trace(view.thread_node(thread.tid));
            if is_proven(&scene, &trace) {
                groups.entry(trace.cause.clone()).or_default().push(trace);
            }
        }
    }
    let is_known = |trace: &Trace| {
        let node = trace.path[0].0;
        scene
            .thread(node)
            .is_some_and(|thread| known.contains(&(scene.state(node).pid, thread.tid)))
    };
    let groups = groups.into_values().filter(|traces| !traces.iter().any(is_known));
    groups
        .filter_map(|traces| diagnose(&scene, &traces, Waiting::new(time, State::Stuck, source)))
        .collect()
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

fn diagnose(scene: &Scene, traces: &[Trace], wait: Waiting) -> Option<Diagnosis> {
    // The chain starts from a main thread if one waits, since that is the wait which people notice.
    let is_main = |node: Node| node.part == Part::Thread(scene.state(node).pid);
    let is_own =
        |node| roots::of_node(scene, node).location.is_some_and(|place| place.is_telling());
    let lead = traces.iter().min_by_key(|trace| {
        let start = trace.path[0].0;
        (!is_own(start), !is_main(start), trace.path.len(), start)
    })?;
    let mut diagnosis = match lead.cause {
        graph::Cause::Cycle(_) => verdict::deadlock(scene, &lead.path),
        graph::Cause::Candidates(_) => abandoned(scene, lead)?,
    };
    diagnosis.chain = chain::links(scene, lead, None, None);
    let mut seen = HashSet::new();
    let nodes = lead.path.iter().rev().chain(traces.iter().map(|trace| &trace.path[0]));
    let nodes: Vec<_> = nodes.map(|step| step.0).filter(|&node| seen.insert(node)).collect();
    let state = |&node: &Node| Some(threads::of(scene.state(node), scene.thread(node)?));
    let mut shown: Vec<_> = nodes.iter().filter_map(state).collect();

    // A parent often waits through a queue or a pipe, which has no owner to follow.
    diagnosis.processes = nodes.iter().map(|&node| scene.state(node).id()).collect();
    let parent =
        scene.processes.iter().find(|view| scene.state(lead.path[0].0).is_child_of(view.state));
    if let Some(view) = parent.filter(|view| !diagnosis.processes.contains(&view.state.id()))
        && let Some(main) = view.thread(view.state.pid).map(|main| threads::of(view.state, main))
        && main.location.as_ref().is_some_and(|place| place.is_users())
        && let Problem::Cycle { parent, .. } | Problem::AbandonedLock { parent, .. } =
            &mut diagnosis.problem
    {
        *parent = Some(Root {
            location: main.location.clone(),
            ..Root::new(What::Thread, main.pid, main.rank)
        });
        shown.push(main);
    }
    Some(Diagnosis {
        threads: threads::fold(shown),
        times: Times::once(wait.time),
        wait: Some(wait),
        ..diagnosis
    })
}

/// A wait that ends at a lock which nobody can release. None for any other.
pub fn abandoned(scene: &Scene, trace: &Trace) -> Option<Diagnosis> {
    let [.., (waiter, _), (node, _)] = trace.path[..] else { return None };
    let Lock { kind, owner, .. } = scene.lock(node)?;
    let cause = match owner {
        Owner::BeforeFork(_) => Cause::ForkedLock,
        Owner::Gone(_) => Cause::AbandonedLock,
        _ => return None,
    };
    let (location, tid) =
        (roots::of_node(scene, waiter).location, scene.thread(waiter).map(|thread| thread.tid));
    let diagnosis =
        Diagnosis::error(Kind::Deadlock, Problem::AbandonedLock { kind, owner, parent: None });
    Some(diagnosis.cause(cause).root(Root { location, tid, ..roots::of_node(scene, node) }))
}
