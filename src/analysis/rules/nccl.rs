//! A transfer of NCCL waits for the other ranks: for those that have not entered it, and for the
//! work that the rest have queued before it.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::abi::Call;
use crate::abi::rank::is_nccl_kernel;
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::places;
use crate::analysis::ranks::meetings::Meeting;
use crate::analysis::scene::{Node, Part, ProcessView, Scene};
use crate::evidence::{Entry, Frame, Op, OpId, Thread};

/// One rank that holds a meeting up explains it. More would only make a large job slow to search.
const MOST_FOLLOWED: usize = 8;

pub fn draw(scene: &Scene, graph: &mut Graph) {
    let mut edges = Vec::new();
    let mut exchanges = HashMap::<usize, BTreeSet<OpId>>::new();
    for (process, entry) in scene.meetings.all.iter().flat_map(|meeting| &meeting.waiters) {
        exchanges.entry(*process).or_default().extend(entry.op.filter(|_| needs_peers(entry)));
    }
    for (index, meeting) in scene.meetings.all.iter().enumerate() {
        let node = Node { process: meeting.waiters[0].0, part: Part::Meeting(index) };
        let before = edges.len();
        for &(process, rank) in meeting.missing.iter().take(MOST_FOLLOWED) {
            let view = &scene.processes[process];
            let tid = entering_thread(scene, view, meeting, rank).map(|thread| thread.tid);
            let missing =
                view.node(Part::Rank { number: scene.number(meeting, (process, rank)), tid });
            edges.push((node, missing, Rule::Missing));
            edges.extend(tid.map(|tid| (missing, view.thread_node(tid), Rule::Occupied)));
        }
        if meeting.missing.is_empty() {
            // A rank that needs no other does not hold up those that need it any the less.
            let needed = meeting.waiters.iter().filter(|it| {
                it.1.terms.call.needs_all_ranks() || it.1.terms.call == Call::NcclSend
            });
            let mut queued: Vec<_> =
                needed.filter_map(|it| not_started(&scene.processes[it.0], it.1)).collect();
            queued.sort_by_key(|&(_, is_sure)| !is_sure);
            for (op, _) in queued.into_iter().take(MOST_FOLLOWED) {
                let earlier = graph.edges(op).filter(|it| it.1.certainty == Certainty::Observed);
                edges.extend(earlier.map(|(earlier, _)| (node, earlier, Rule::QueuedBehind)));
            }
        }
        for &(process, entry) in
            meeting.waiters.iter().filter(|_| edges.len() > before).collect::<Vec<_>>()
        {
            let view = &scene.processes[process];
            let op = entry
                .op
                .filter(|&op| needs_peers(entry) || is_held(view, op, &exchanges[&process]));
            let thread = entry.tid.filter(|_| !meeting.missing.is_empty());
            let waiters = op.map(Part::Op).into_iter().chain(thread.map(Part::Thread));
            edges.extend(waiters.map(|part| (view.node(part), node, Rule::Collective)));
        }
    }
    // They are not `Observed`, since a launch that has begun says nothing of the other ranks.
    edges.into_iter().for_each(|(from, to, rule)| graph.add(from, to, rule, Certainty::Inferred));
}

/// A send, and a collective with a root, can finish into a buffer before the others have begun.
fn needs_peers(entry: &Entry) -> bool {
    entry.terms.call.needs_all_ranks() || entry.terms.call == Call::NcclRecv
}

pub fn is_transfer(op: &Op) -> bool {
    let name = op.kernel.as_ref().and_then(|kernel| kernel.name.as_ref());
    name.is_some_and(|name| is_nccl_kernel(name.trim_start_matches("void ").as_bytes()))
}

/// Whether an operation's stream is stuck, with nothing else in it that could be the reason.
fn is_held(view: &ProcessView, id: OpId, exchanges: &BTreeSet<OpId>) -> bool {
    let Some(stream) = view.state.work.stream(id.stream) else { return false };
    let mut window =
        stream.ops.iter().filter(|op| op.call.can_stall_stream() && !stream.is_behind_mark(op));
    let is_rival = |op: &Op| {
        op.position != id.position && (!is_transfer(op) || exchanges.contains(&stream.id_of(op)))
    };
    stream.is_known_busy()
        && window.clone().any(|op| op.position == id.position)
        && !window.any(is_rival)
}

/// The operation of an entry, unless it is known to have started, and whether it is known not to have.
fn not_started(view: &ProcessView, entry: &Entry) -> Option<(Node, bool)> {
    let node = view.node(Part::Op(entry.op?));
    let stream = view.state.work.stream(entry.op?.stream)?;
    let op = stream.ops.iter().find(|op| Some(stream.id_of(op)) == entry.op)?;
    stream
        .reached_mark
        .is_none_or(|mark| mark < op.position)
        .then_some((node, stream.is_behind_mark(op)))
}

/// The thread that is likeliest to be the one that should enter a meeting.
fn entering_thread<'a>(
    scene: &Scene,
    view: &ProcessView<'a>,
    meeting: &Meeting,
    rank: u32,
) -> Option<&'a Thread> {
    let own =
        scene.meetings.members[&meeting.communicator].get(&rank).map(|member| member.communicator);
    let last = own.and_then(|own| view.thread(own.tid));
    let is_users = |thread: &&Thread| view.state.stacks.frames(thread.stack).any(Frame::is_users);
    let is_in_call = |thread: &&Thread| thread.call.is_some() && !thread.is_polling;
    let last = last.filter(|thread| is_users(thread) || is_in_call(thread));

    // Where each GPU has a thread of its own, those of the process's other ranks are not this one's.
    let siblings = view.state.nccl.shared().filter(|other| other.id == meeting.communicator);
    let mut taken: HashSet<_> = siblings.map(|sibling| sibling.tid).collect();
    let Some(own) = own.filter(|_| taken.len() > 1) else {
        return last.or_else(|| places::chief_thread(view.state));
    };
    if own.collectives.length > 0 || !own.peers.is_empty() {
        taken.remove(&own.tid);
        let is_free = |thread: &&Thread| !taken.contains(&thread.tid);
        return last.or_else(|| places::chief_thread(view.state).filter(is_free));
    }
    // Only the thread that made the communicator has used it so far.
    let threads = view.state.threads.iter().filter(is_users);
    let mut free = threads.filter(|thread| thread.uses_cuda && !taken.contains(&thread.tid));
    free.next().filter(|_| free.next().is_none())
}
