//! What a cause is: a deadlock, a hang, or only a long wait.

use std::time::Duration;

use super::{Group, RAISE_TIMEOUT, State, locks};
use crate::abi::Role;
use crate::analysis::advice::{self, Reason};
use crate::analysis::graph::{self, Rule, Step};
use crate::analysis::places::at;
use crate::analysis::roots;
use crate::analysis::scene::{Node, Part, Scene};
use crate::evidence::{CallSpan, Frame, Wait, WaitKind};
use crate::report::model::{Cause, Finding, Kind, Root, What};
use crate::units;

pub struct Verdict {
    pub finding: Finding,
    pub site: Option<Frame>,
    pub state: State,
}

pub fn of(group: &Group) -> Verdict {
    super::ranks::of(group).unwrap_or_else(|| of_process(group))
}

/// The verdict on the far end of the wait, whichever ranks it has passed through.
pub fn of_process(group: &Group) -> Verdict {
    let trace = &group.lead().0.trace;
    match &trace.cause {
        graph::Cause::Cycle(_) => deadlock(group.scene, &trace.path),
        graph::Cause::Candidates(nodes) => {
            locks::abandoned(group.scene, trace).unwrap_or_else(|| blocked(group, nodes))
        }
    }
}

/// The last call on a path, which is the one nearest to the cause, and where it was made.
fn nearest_call<'a>(scene: &Scene<'a>, path: &[Step]) -> Option<(&'a CallSpan, Option<&'a Frame>)> {
    path.iter().rev().find_map(|&(node, _)| {
        let thread = scene.thread(node)?;
        Some((thread.call.as_ref()?, scene.state(node).stacks.location(thread.stack)))
    })
}

pub fn deadlock(scene: &Scene, path: &[Step]) -> Verdict {
    let entry =
        path.iter().position(|step| Some(step.0) == path.last().map(|last| last.0)).unwrap_or(0);
    let cycle = &path[entry + 1..];
    let has_rule = |rule| cycle.iter().any(|step| step.1.is_some_and(|edge| edge.rule == rule));
    // An operation in the middle of a stream is only passed through.
    let is_member = |step: &&Step| !matches!(step.0.part, Part::Op(_));
    let members: Vec<_> = path[entry..path.len() - 1]
        .iter()
        .filter(is_member)
        .map(|it| roots::of_node(scene, it.0))
        .collect();
    let waiter = nearest_call(scene, cycle);
    let callback = cycle.iter().find_map(|step| scene.thread(step.0)?.callback.as_ref());
    // It is the holder of the GIL that should have let go of it.
    let holder = cycle.iter().find_map(|&(node, _)| {
        scene.state(node).stacks.location(scene.thread(node).filter(|it| it.holds_gil)?.stack)
    });
    let site = waiter
        .and_then(|it| it.1)
        .or(holder)
        .or(members.iter().find_map(|it| it.location.as_ref()))
        .cloned();

    let finding = match (waiter, callback) {
        (Some((waiter, _)), Some(callback)) => {
            let (call, at) = (waiter.call, at(site.as_ref()));
            let message = format!("a host callback does not return, and {call} waits for it{at}");
            let finding = Finding::error(Kind::Deadlock, message).call(call);
            let finding = finding.detail(format!("The callback has run for {}.", units::duration(callback.time)));
            match has_rule(Rule::Gil) {
                true => finding
                    .remedy("Release the GIL around the call (Py_BEGIN_ALLOW_THREADS, `with nogil`), or keep Python out of the callback.")
                    .cause(Cause::InterpreterLock),
                false => finding
                    .remedy("A callback must not wait for anything that a thread holds while it calls CUDA. Hand its work to a thread of your own.")
                    .cause(Cause::Callback),
            }
        }
        _ if members.len() == 2 && has_rule(Rule::Lock) => {
            Finding::error(Kind::Deadlock, format!("a thread waits for a lock that it holds itself{}", at(site.as_ref())))
                .remedy("Release the lock before the call that takes it again, or use a recursive mutex.")
                .cause(Cause::Lock)
        }
        _ if has_rule(Rule::Gil) => {
            Finding::error(Kind::Deadlock, format!("threads wait for each other in a cycle through the GIL{}", at(site.as_ref())))
                .remedy("Release the GIL before waiting for a lock or a thread (Py_BEGIN_ALLOW_THREADS, `with nogil`).")
                .cause(Cause::InterpreterLock)
        }
        _ => Finding::error(Kind::Deadlock, format!("threads wait for each other in a cycle{}", at(site.as_ref())))
            .remedy(match has_rule(Rule::Lock) || has_rule(Rule::DriverLock) {
                true => "Take the locks in the same order everywhere, and hold none while waiting for another thread.",
                false => "Let no thread join one that waits for it.",
            })
            .cause(Cause::Lock),
    };
    let first = scene.state(cycle[0].0);
    let exact = !has_rule(Rule::LongCallback);
    let root = Root {
        location: site.clone(),
        members,
        exact,
        ..Root::new(What::Cycle, first.pid, first.rank)
    };
    Verdict { finding: finding.root(root), site, state: State::Stuck }
}

fn blocked(group: &Group, candidates: &[Node]) -> Verdict {
    let (scene, (lead, stall)) = (group.scene, group.lead());
    let mut root = roots::of_candidates(scene, candidates);
    root.exact &= group.search.is_proven_unfinished(&lead.trace);
    let (span, call_site) = nearest_call(scene, &lead.trace.path).unwrap_or_else(|| {
        (&stall.wait.span, scene.state(lead.node).stacks.location(stall.wait.span.stack))
    });
    let stalled = candidates.iter().filter_map(|&node| group.search.lateness(node)).min();
    let (call, waited) = (span.call, units::duration(stall.wait.span.time));

    if let Some(stalled) = stalled.filter(|&time| !scene.is_overdue(time)) {
        let quiet = candidates.iter().filter_map(|&node| Some(scene.op(node)?.0.stalled)).min();
        let ago = match quiet.unwrap_or(stalled) {
            Duration::ZERO => "just now".into(),
            time => format!("{} ago", units::duration(time)),
        };
        let waiter = match stall.wait.kind {
            WaitKind::AwaitingCallback => "a host callback".into(),
            _ => call.to_string(),
        };
        let finding = Finding::warning(
            Kind::LongWait,
            format!("{waiter} has waited for {waited} behind a long queue{}", at(call_site)),
        )
        .detail(format!("The work is making progress: it last moved on {ago}."))
        .remedy(RAISE_TIMEOUT)
        .cause(Cause::LongQueue);
        let state =
            if stalled < scene.limits.hang / 2 { State::Harmless } else { State::Undecided };
        let root = roots::of_call(root.pid, root.rank, span, call_site);
        return Verdict { finding: finding.call(call).root(root), site: call_site.cloned(), state };
    }

    // A wait that the program asked for may be meant to last. Any other is a hang.
    let waits = || group.parties.iter().filter_map(|party| party.stall).map(|stall| &stall.wait);
    let is_unasked = |wait: &&Wait| {
        wait.kind == WaitKind::Call && !matches!(wait.span.call.role(), Role::Wait | Role::Nccl)
    };
    let (kind, cause) = match stall.wait.kind {
        _ if root.what == What::Callback && root.tid.is_some() => (Kind::Hang, Cause::Callback),
        _ if call.role().is_startup() => (Kind::Hang, Cause::StartUp),
        _ if waits().any(|wait| is_unasked(&wait)) => (Kind::Hang, Cause::DriverCall),
        WaitKind::Polling => (Kind::LongWait, Cause::Polling),
        WaitKind::AwaitingCallback => (Kind::LongWait, Cause::CallbackQueued),
        _ => (Kind::LongWait, Cause::ExplicitWait),
    };
    let new = |message| {
        if kind == Kind::Hang {
            Finding::error(kind, message)
        } else {
            Finding::warning(kind, message)
        }
    };
    let is_on_device = scene.op(candidates[0]).is_some() && root.what != What::Callback;
    let site =
        if is_on_device { root.location.as_ref().or(call_site) } else { root.location.as_ref() }
            .cloned();
    let here = at(site.as_ref());
    let finding = match cause {
        _ if is_on_device => on_device(group, candidates, &root, new),
        Cause::Callback => new(format!("a host callback has been running for {}{here}", units::duration(stalled.unwrap_or_default())))
            .detail("Its stream and all other callbacks wait meanwhile.")
            .remedy("Keep callbacks short, and hand whatever can block to a thread of your own."),
        Cause::StartUp => new(format!("{call} has been starting the driver for {waited}{here}"))
            .remedy("Without persistence mode start-up is slow, so try a longer --init-timeout. Then run `gpu-streamdiag check`."),
        Cause::CallbackQueued => new(format!("the program has been idle for {waited}, with a host callback still queued{here}"))
            .remedy("If a kernel has faulted, the callback will never run. Query the stream on a timer while you sleep."),
        _ if root.what == What::Thread => new(format!("{call} has waited for {waited} for a thread that is busy{here}"))
            .remedy("Look at what that thread is doing."),
        _ => {
            let verb = match cause {
                Cause::Polling => "has been answering \"not ready\"",
                Cause::ExplicitWait => "has waited",
                _ => "has been blocked",
            };
            let finding = new(format!("{call} {verb} for {waited}{here}")).detail("No unfinished work that watch knows of explains it.");
            match advice::reason(span, scene.state(lead.node).launches_block) {
                Reason { cause: Cause::Allocation | Cause::Module, why, cure } => finding.detail(why).remedy(cure),
                _ => finding.remedy("It may wait for another process, or for the driver itself. See with nvidia-smi whether the GPU is busy, and look for Xid messages in dmesg."),
            }
        }
    };
    // That a call is the root says only that its own cause is not known.
    let root = Root { exact: root.exact && root.what != What::Call, ..root };
    Verdict { finding: finding.call(call).cause(cause).root(root), site, state: State::Stuck }
}

fn on_device(
    group: &Group,
    candidates: &[Node],
    root: &Root,
    new: impl Fn(String) -> Finding,
) -> Finding {
    let (scene, state) = (group.scene, group.scene.state(candidates[0]));
    let running = |&node: &Node| {
        scene.op(node).map(|(stream, op)| stream.stalled.min(state.age(op.queued_ns)))
    };
    let time = units::duration(candidates.iter().filter_map(running).max().unwrap_or_default());
    let subject = roots::subject(root);
    let op = scene.op(candidates[0]).map(|it| it.1);
    let (verb, advice) = match root.what {
        What::ValueWait => {
            ("has been waiting", "Look for whatever should write the value, and why it has not.")
        }
        What::EventWait => (
            "has been waiting",
            "The event was recorded by a graph or by another process. Look at the work before that record.",
        ),
        What::Kernel | What::Graph | What::Operation => (
            "has been running",
            "Look in the kernel for a loop or barrier that cannot end, or for something that it waits for.",
        ),
        _ => (
            "has not finished",
            "Run `gpu-streamdiag check` on this GPU, and look for Xid messages in dmesg.",
        ),
    };
    let mut finding = new(format!("{subject} {verb} for {time}"));
    if let Some((address, value)) =
        op.and_then(|op| Some((op.object, op.value?))).filter(|_| root.exact)
    {
        finding = finding.detail(format!("It waits for the value {value} at {address:#x}."));
    }
    if root.what == What::ValueWait && root.exact {
        finding = queued_write(group, candidates[0]).into_iter().fold(finding, Finding::detail);
    }
    if root.count > 1 && root.what.runs() && root.candidates.iter().all(|it| it.stream.is_none()) {
        finding = finding.detail(format!(
            "{} such launches may be unfinished, so they may only be slow. --marks all shows whether they move.",
            units::count(root.count)
        ));
    }
    let uses = |rule| {
        group.parties.iter().find(|party| {
            party.trace.path.iter().any(|step| step.1.is_some_and(|it| it.rule == rule))
        })
    };
    if let Some(party) = uses(Rule::Connection) {
        let connections = state.work.connections;
        let call =
            scene.thread(party.node).and_then(|thread| Some((thread.call.as_ref()?, thread.stack)));
        let held_up = call.map_or("Work on other streams".into(), |(call, stack)| {
            let site =
                state.stacks.location(stack).map(|it| format!(" at {}", it.short_with_function()));
            format!("{}{}", call.call, site.unwrap_or_default())
        });
        let is = if connections == 1 { "is" } else { "may be" };
        finding = finding
            .detail(format!("{held_up} {is} held up too, since streams share connections to the device (CUDA_DEVICE_MAX_CONNECTIONS={connections})."))
            .detail("If the kernel waits for that work, it will never end.")
            .evidence("connections", connections);
    }
    if uses(Rule::FullQueue).is_some() {
        finding = finding.evidence("queue_full", true);
    }
    let is_kernel = op.is_some_and(|op| op.call.role() == Role::Launch);
    let settle =
        roots::how_to_settle(state, root).or(is_kernel.then_some("--gpu-dump gives its line."));
    finding.remedy([Some(advice), settle].into_iter().flatten().collect::<Vec<_>>().join(" "))
}

/// What keeps back a write that is queued for the address of a value wait. It is no edge of the
/// graph, since the host or a kernel may write there too.
fn queued_write(group: &Group, wait: Node) -> Option<String> {
    let (scene, subject) = (group.scene, &group.scene.processes[wait.process]);
    let (address, connections) = (scene.op(wait)?.1.object, subject.state.work.connections);
    let (stream, op) =
        subject.ops().find(|it| it.1.call.writes_value() && it.1.object == address)?;
    let obstacle = match group.search.trace(subject.op_node(stream, op)).cause {
        graph::Cause::Candidates(nodes) if nodes == [wait] => ", behind this very wait".into(),
        graph::Cause::Candidates(nodes) if nodes != [subject.op_node(stream, op)] => {
            let root = roots::of_candidates(scene, &nodes);
            format!(", behind {}{}", roots::subject(&root), at(root.location.as_ref()))
        }
        _ if connections == 1 => {
            ", which shares its connection (CUDA_DEVICE_MAX_CONNECTIONS=1)".into()
        }
        _ => String::new(),
    };
    let (place, stream) = (at(subject.state.stacks.location(op.stack)), roots::stream_name(stream));
    Some(format!("A write to that address was queued{place} on {stream}{obstacle}."))
}

pub fn lost_wakeup(wait: &Wait) -> Option<Finding> {
    let time = units::duration(wait.span.time);
    Some(match wait.kind {
        WaitKind::LostCallback => Finding::error(Kind::LostWakeup, "a host function never ran after a device error")
            .detail("The driver drops the queued host functions of a context that has faulted, so whatever sleeps until one runs sleeps for ever.")
            .remedy("Query the stream on a timer while you sleep, or use cuStreamAddCallback, which runs with the error.")
            .cause(Cause::DeviceError),
        WaitKind::Silence => Finding::warning(Kind::LostWakeup, format!("the program has been silent for {time} since its last host callback returned"))
            .detail("This is only a suspicion: it has made no CUDA call and used next to no processor time, so the callback may have failed to wake it.")
            .remedy("Never sleep on one notification alone: query the stream again on a timer.")
            .cause(Cause::Silence),
        _ => return None,
    })
}
