//! A wait that leads into NCCL: which rank is to blame, if any is.

use super::verdict::{self, Verdict};
use super::{Group, RAISE_TIMEOUT, State};
use crate::abi::{Call, Role};
use crate::analysis::graph::{self, Rule};
use crate::analysis::places;
use crate::analysis::ranks::meetings::Meeting;
use crate::analysis::ranks::{Rank, mismatch, words};
use crate::analysis::roots;
use crate::analysis::rules::nccl::is_transfer;
use crate::analysis::scene::{Node, Scene};
use crate::evidence::{Ending, Entry, Frame, Lane, ProcessState};
use crate::report::model::{Cause, Finding, Kind, Root, Severity, What};
use crate::units;

/// None if NCCL has no part in the wait, or only passes on a cause in one rank's own work.
pub(super) fn of(group: &Group) -> Option<Verdict> {
    let (scene, trace) = (group.scene, &group.lead().0.trace);
    let passed: Vec<_> = trace.path.iter().filter_map(|step| scene.meeting(step.0)).collect();
    let last = match &trace.cause {
        graph::Cause::Candidates(nodes) => held_in(scene, nodes),
        graph::Cause::Cycle(_) => Vec::new(),
    };
    let Verdict { finding, site, state } = (passed.iter().chain(&last))
        .find_map(|meeting| mismatched(scene, meeting))
        .or_else(|| opposite_orders(group))
        .or_else(|| missing(group))
        .or_else(|| entered(group, &last))
        .or_else(|| blocked_in_nccl(group))?;
    let call = finding.call.clone().unwrap_or(group.lead().1.wait.span.call.to_string());
    Some(Verdict { finding: finding.call(call), site, state })
}

/// The meetings that the candidates are in, if all of them are in one.
fn held_in<'a>(scene: &'a Scene, nodes: &[Node]) -> Vec<&'a Meeting<'a>> {
    let all = || scene.meetings.all.iter();
    let are_all_in = nodes.iter().all(|node| all().any(|meeting| meeting.has_waiter(*node)));
    all()
        .filter(|meeting| are_all_in && nodes.iter().any(|node| meeting.has_waiter(*node)))
        .collect()
}

/// The rank by which a process is known: the launcher's, or else that in the communicator.
fn number(scene: &Scene, process: usize, meeting: &Meeting) -> u32 {
    let state = scene.processes[process].state;
    let own = || state.nccl.communicators.iter().find(|it| it.id == meeting.communicator);
    state.rank.or_else(|| Some(own()?.rank)).unwrap_or(0)
}

fn waiters(scene: &Scene, meeting: &Meeting) -> String {
    words::ranks(meeting.waiters.iter().map(|it| number(scene, it.0, meeting)))
}

/// Where its first waiter called it.
fn site_of<'a>(scene: &Scene<'a>, meeting: &Meeting) -> Option<&'a Frame> {
    let (process, entry) = meeting.waiters[0];
    scene.processes[process].state.stacks.location(entry.stack)
}

/// `the all-reduce at train.py:40`.
pub fn name(scene: &Scene, meeting: &Meeting) -> String {
    format!(
        "the {}{}",
        words::noun(meeting.waiters[0].1.terms.call),
        places::at(site_of(scene, meeting))
    )
}

pub fn root(scene: &Scene, meeting: &Meeting) -> Root {
    let (process, entry) = meeting.waiters[0];
    let state = scene.processes[process].state;
    Root {
        name: Some(words::terms(entry.terms)),
        location: site_of(scene, meeting).cloned(),
        ..Root::new(What::Collective, state.pid, state.rank)
    }
}

fn with_meeting(finding: Finding, scene: &Scene, meeting: &Meeting) -> Finding {
    let numbered = words::numbered(meeting.lane, meeting.position, meeting.size);
    let wait = words::verb(meeting.waiters.len(), "waits", "wait");
    finding
        .detail(format!("It is {numbered}, and {} {wait} in it.", waiters(scene, meeting)))
        .evidence("communicator", meeting.communicator)
        .evidence("position", meeting.position)
}

/// A disagreement in a collective that has not finished.
fn mismatched(scene: &Scene, meeting: &Meeting) -> Option<Verdict> {
    let found = scene
        .mismatch(meeting.communicator)
        .filter(|it| it.has_terms() && meeting.lane == Lane::Collective)?;
    let is_unfinished = |it: &Meeting| {
        (it.communicator, it.lane, it.position)
            == (meeting.communicator, meeting.lane, found.position)
    };
    (found.position <= meeting.position && scene.meetings.all.iter().any(is_unfinished)).then(
        || {
            let finding = mismatch::Mismatch::finding(found, |index| {
                let ProcessState { pid, rank, stacks, .. } = scene.processes[index].state;
                Rank { pid: *pid, rank: *rank, stacks }
            });
            let root = finding.root.as_ref().and_then(|root| root.members.get(1)?.location.clone());
            Verdict { finding, site: root, state: State::Stuck }
        },
    )
}

/// A cycle that runs through several meetings.
fn opposite_orders<'a>(group: &Group<'a>) -> Option<Verdict> {
    let (scene, trace) = (group.scene, &group.lead().0.trace);
    let entry =
        trace.path.iter().position(|step| Some(step.0) == trace.path.last().map(|it| it.0))?;
    let mut meetings: Vec<_> =
        trace.path[entry + 1..].iter().filter_map(|step| scene.meeting(step.0)).collect();
    // Each meeting is held up by the ranks that stand first at another.
    let first_at = |meeting: &Meeting<'a>| {
        let is_first = |&&(process, entry): &&(usize, &Entry)| {
            let mut own = scene.processes[process].state.nccl.unfinished.iter();
            let on_cycle = |it: &&Entry| {
                meetings.iter().any(|m| m.waiters.iter().any(|w| std::ptr::eq(w.1, *it)))
            };
            own.find(on_cycle).is_some_and(|first| std::ptr::eq(first, entry))
        };
        Vec::from_iter(meeting.waiters.iter().filter(is_first).copied())
    };
    let mut sides: Vec<_> =
        meetings.iter().map(|&it| (it, first_at(it))).filter(|it| !it.1.is_empty()).collect();
    if sides.len() < 2 {
        return None;
    }
    sides.sort_by_key(|side| (std::cmp::Reverse(side.1.len()), side.1[0].0));
    let members: Vec<_> = (sides.iter())
        .map(|(meeting, waiters)| {
            let (state, entry) = (scene.processes[waiters[0].0].state, waiters[0].1);
            Root {
                name: Some(words::terms(entry.terms)),
                location: state.stacks.location(entry.stack).cloned(),
                count: waiters.len() as u64,
                ..Root::new(What::Rank, state.pid, Some(number(scene, waiters[0].0, meeting)))
            }
        })
        .collect();
    let who = |(meeting, waiters): &(&Meeting, Vec<(usize, _)>)| {
        words::ranks(waiters.iter().map(|it| number(scene, it.0, meeting)))
    };
    let (last, odd) = (&sides[sides.len() - 1], &members[sides.len() - 1]);
    let has_minority = sides[sides.len() - 2].1.len() > last.1.len();
    meetings.dedup_by_key(|meeting| meeting.communicator);
    let what = if meetings.len() > 1 { "two communicators" } else { "their transfers" };
    let (message, root) = if has_minority {
        let uses = words::verb(last.1.len(), "uses", "use");
        (
            format!(
                "{} {uses} {what} in the opposite order to the other ranks{}",
                who(last),
                places::at(odd.location.as_ref())
            ),
            odd.clone(),
        )
    } else {
        let candidates = members.iter().map(|it| Root { exact: false, ..it.clone() }).collect();
        (
            format!("the ranks use {what} in orders that make each wait for the next"),
            Root { exact: false, candidates, ..Root::new(What::Rank, odd.pid, None) },
        )
    };
    let side = |(side, root): (_, &Root)| {
        let place = root.location.iter().map(|it| format!(" at {}", it.short_with_function()));
        format!(
            "On {}, the first is the {}{}.",
            who(side),
            root.name.as_deref().unwrap_or_default(),
            String::from_iter(place)
        )
    };
    let finding = Finding::error(Kind::CollectiveMismatch, message)
        .detail(Vec::from_iter(sides.iter().zip(&members).take(4).map(side)).join(" "))
        .remedy("Make these calls in the same order on every rank, or put them in one group (ncclGroupStart, or batch_isend_irecv in PyTorch).")
        .cause(Cause::OppositeOrders);
    let site = odd.location.clone();
    Some(Verdict { finding: finding.root(Root { members, ..root }), site, state: State::Stuck })
}

/// The last rank on the path is the one that waits for no other.
fn missing(group: &Group) -> Option<Verdict> {
    let (scene, trace) = (group.scene, &group.lead().0.trace);
    let index =
        trace.path.iter().rposition(|step| step.1.is_some_and(|it| it.rule == Rule::Missing))?;
    let (meeting, node) = (scene.meeting(trace.path[index - 1].0)?, trace.path[index].0);
    let (state, rank) = (scene.state(node), number(scene, node.process, meeting));
    let thread = trace.path.get(index + 1).and_then(|step| scene.thread(step.0));
    let site = thread.and_then(|thread| state.stacks.location(thread.stack)).cloned();
    let has_ended = thread.is_none() && state.ending != Ending::Running && state.nccl.ended_first;
    let doing = match thread.and_then(|thread| places::place(state, thread)) {
        _ if has_ended => format!("it {}", words::fate(state.ending)),
        Some(place) if state.is_stopped => format!("it is stopped {place}"),
        Some(place) => format!("it is {place}"),
        None => "its stack was not saved".into(),
    };
    let lack = match meeting.waiters[0].1.terms.call {
        Call::NcclSend => "has no receive for",
        Call::NcclRecv => "has no send for",
        _ => "has not entered",
    };
    let message = format!("rank {rank} {lack} {}: {doing}", name(scene, meeting));
    let mut finding = with_meeting(Finding::warning(Kind::RankMissing, message), scene, meeting);
    let others = meeting
        .missing
        .iter()
        .filter(|it| it.0 != node.process)
        .map(|it| scene.processes[it.0].state);
    let others = places::among(others);
    if !others.is_empty() {
        finding = finding
            .detail(format!("Others have not entered it either: {}.", places::sentence(&others)));
    }
    let is_worker = |it: &&ProcessState| it.parent == Some(state.pid) && it.rank == state.rank;
    let workers = places::among(scene.processes.iter().map(|it| it.state).filter(is_worker));
    let workers = workers.iter().filter(|it| it.location().is_some_and(Frame::is_users));
    for workers in workers.take(2) {
        finding = finding.detail(format!(
            "It has {} {}.",
            units::counted(workers.members.len() as u64, "worker"),
            workers.doing
        ));
    }

    // What the rank itself waits for.
    let inner = (trace.path.len() > index + 2).then(|| verdict::of_process(group));
    let is_proven = has_ended || inner.as_ref().is_some_and(|it| it.finding.kind == Kind::Deadlock);
    let (mut members, mut outcome) = (Vec::new(), State::Stuck);
    finding = match inner {
        Some(Verdict { finding: inner, state, .. }) => {
            outcome = state;
            members.extend(inner.root.map(|root| *root));
            finding.detail(format!("On rank {rank}, {}.", inner.message)).remedy(inner.remedy)
        }
        None if has_ended => finding.remedy("Look at that rank's own output for why it ended."),
        None => finding.remedy(format!(
            "Look at why that rank is late, or takes another path. {RAISE_TIMEOUT}"
        )),
    };
    if is_proven {
        finding.severity = Severity::Error;
    }
    let root = Root {
        name: doing.strip_prefix("it ").map(str::to_owned),
        location: site.clone(),
        tid: thread.map(|thread| thread.tid),
        count: meeting.missing.len() as u64,
        members,
        ..Root::new(What::Rank, state.pid, Some(rank))
    };
    let finding = finding.cause(if has_ended { Cause::RankEnded } else { Cause::RankLate });
    let site = site.or(site_of(scene, meeting).cloned());
    Some(Verdict { finding: finding.root(root), site, state: outcome })
}

/// No rank that is known of is missing.
fn entered(group: &Group, meetings: &[&Meeting]) -> Option<Verdict> {
    let (scene, (lead, stall)) = (group.scene, group.lead());
    let graph::Cause::Candidates(nodes) = &lead.trace.cause else { return None };
    // A graph has other kernels too, and a queue of transfers may be moving.
    let is_stuck = |&node: &Node| {
        scene
            .op(node)
            .is_none_or(|(stream, op)| is_transfer(op) && scene.is_overdue(stream.lateness()))
    };
    let has_gap = |it: &&&Meeting| !it.unseen.is_empty() || !it.stale.is_empty();
    let meeting = *meetings.iter().find(has_gap).or(meetings.first())?;
    if !nodes.iter().all(is_stuck) || meetings.iter().any(|it| !it.missing.is_empty()) {
        return None;
    }
    let (name, time) = (name(scene, meeting), units::duration(stall.wait.span.time));
    let new = |message| with_meeting(Finding::warning(Kind::LongWait, message), scene, meeting);
    let finding = if has_gap(&&meeting) {
        let stale = meeting.stale.iter().map(|&process| number(scene, process, meeting));
        let gaps = [
            (!meeting.unseen.is_empty()).then(|| {
                format!(
                    "There is no evidence here of its {}.",
                    words::ranks(meeting.unseen.iter().copied())
                )
            }),
            (!meeting.stale.is_empty()).then(|| {
                format!(
                    "The evidence of {} is stale: it lacks a collective that others have finished.",
                    words::ranks(stale)
                )
            }),
        ];
        (gaps.into_iter().flatten().fold(
            new(format!("{name} has waited for {time} for ranks that cannot be seen")),
            Finding::detail,
        ))
        .remedy(
            "Save a report on every host with -o, and give them all to `gpu-streamdiag explain`.",
        )
        .cause(Cause::UnseenRanks)
    } else {
        new(format!("all ranks have entered {name}, and it has not finished in {time}"))
            .detail("No rank is to blame.")
            .remedy("Suspect the network or a GPU. Run with NCCL_DEBUG=WARN, look for Xid messages and link errors in dmesg, and run `gpu-streamdiag check` on each host.")
            .cause(Cause::AllEntered)
    };
    let root = Root { exact: meetings.len() == 1 && !has_gap(&&meeting), ..root(scene, meeting) };
    Some(Verdict { site: root.location.clone(), finding: finding.root(root), state: State::Stuck })
}

/// A call of NCCL that is in no meeting.
fn blocked_in_nccl(group: &Group) -> Option<Verdict> {
    let (scene, (lead, stall)) = (group.scene, group.lead());
    let graph::Cause::Candidates(nodes) = &lead.trace.cause else { return None };
    let span = scene.thread(nodes[0])?.call.as_ref().filter(|it| it.call.role() == Role::Nccl)?;
    let (root, nccl) = (roots::of_node(scene, nodes[0]), &scene.state(nodes[0]).nccl);
    let (call, time) = (span.call, units::duration(stall.wait.span.time));
    let message =
        format!("{call} has been blocked for {time}{}", places::at(root.location.as_ref()));
    let closed = nccl.communicators.iter().rfind(|it| it.is_closed && it.handle == span.object);
    let members = closed
        .and_then(|it| scene.meetings.members.get(&it.id))
        .into_iter()
        .flat_map(|it| it.values());
    let open = members.filter(|it| !it.communicator.is_closed);
    let open: Vec<_> = open.map(|it| scene.processes[it.process].state).collect();
    let finding = match closed {
        Some(it) if it.is_in_graph => Finding::error(Kind::Hang, message)
            .detail("A graph that captured one of this communicator's collectives still exists, and NCCL waits for its end.")
            .remedy("Destroy the graph first. In PyTorch, delete the CUDAGraph before destroy_process_group.")
            .cause(Cause::LiveGraph),
        Some(_) if !open.is_empty() => Finding::warning(Kind::LongWait, message)
            .detail(format!("Not every rank has begun to end the communicator: {}.", places::sentence(&places::among(open.into_iter()))))
            .remedy("End the communicators on every rank, and in the same order.")
            .cause(Cause::NcclCall),
        _ => Finding::warning(Kind::LongWait, message)
            .remedy("Run with NCCL_DEBUG=INFO to see what NCCL waits for.")
            .cause(Cause::NcclCall),
    };
    Some(Verdict {
        site: root.location.clone(),
        finding: finding.call(call).root(root),
        state: State::Stuck,
    })
}
