//! A device fault, and the launch that is to blame.

use std::slice;

use crate::abi::{Code, Role};
use crate::analysis::draft::Draft;
use crate::analysis::graph::Search;
use crate::analysis::scene::Scene;
use crate::analysis::{roots, rules, threads};
use crate::evidence::{CallSpan, Limits, Op, Process, ProcessState, Stream, Times, Work};
use crate::report::model::{Finding, Kind, Link, Root, ThreadRole, What};

pub fn draft(process: &Process, call: &CallSpan, work: &Work, limits: Limits) -> Draft {
    let caller = threads::caller(process, call, ThreadRole::Caller);
    let (work, stacks) = (work.clone(), process.stacks.clone());
    let state = ProcessState {
        pid: process.pid,
        rank: process.rank,
        work,
        stacks,
        ..ProcessState::default()
    };
    let finding = |message| {
        Finding::error(Kind::DeviceError, message)
            .evidence("code", call.code.0)
            .thread(caller.clone())
    };

    let Some(root) = guilty_launch(&state, call, limits) else {
        let finding = finding(format!("the GPU faulted, and {} returned {}", call.call, call.code))
            .detail("This is the first call that told of it, and every later call in the context fails too.")
            .remedy(match call.code {
                Code::MPS_CLIENT_TERMINATED => "The MPS server ended this client. Look in its log.",
                code if code.is_kernel_fault() => "No launch that watch knows of was unfinished. --gpu-dump names the kernel, and so does compute-sanitizer.",
                _ => "This code points to the hardware or to another device. Look for Xid messages in dmesg, and run `gpu-streamdiag check`.",
            });
        let mut draft = super::at_call(finding, process, call, Times::once(call.time));
        draft.finding.root.iter_mut().for_each(|root| root.exact = false);
        return draft;
    };

    let subject = roots::subject(&root);
    let advice = match call.code {
        Code::ASSERT => {
            "The assertion's message is on standard error. Check the inputs of that launch, such as its indices."
        }
        Code::LAUNCH_TIMEOUT => {
            "The display's watchdog ended it. Split the work into shorter launches."
        }
        _ => "Check the arguments of that launch. compute-sanitizer finds the faulting access.",
    };
    let settle =
        roots::how_to_settle(&state, &root).unwrap_or("--gpu-dump gives the kernel's own line.");
    let mut finding = finding(format!("{subject} faulted with {}", call.code))
        .call(call.call)
        .detail("Every later call in the context fails too.")
        .remedy(format!("{advice} {settle}"));
    let noticed = caller
        .location
        .as_ref()
        .filter(|it| it.is_telling())
        .map(|it| format!(" at {}", it.short_with_function()));
    let link = |what, name, location, text| Link {
        what,
        name,
        location,
        pid: process.pid,
        rank: process.rank,
        text,
        inferred: false,
    };
    let Root { what, name, location, exact, .. } = root.clone();
    finding.chain = vec![
        link(
            What::Call,
            caller.call.clone(),
            caller.location.clone(),
            format!(
                "{} got the error from {}{}",
                caller.label(),
                call.call,
                noticed.unwrap_or_default()
            ),
        ),
        Link {
            inferred: !exact,
            ..link(what, name, location, format!("which only passed on the fault of {subject}"))
        },
    ];
    let site = root.location.clone().or(caller.location);
    Draft::new(finding.root(root), process.pid, site.as_ref(), Times::once(call.time))
}

/// Any launch of the context that may have been running when the GPU stopped.
fn guilty_launch(state: &ProcessState, call: &CallSpan, limits: Limits) -> Option<Root> {
    call.code.is_kernel_fault().then_some(())?;
    let ended_ns = call.ended_ns.unwrap_or(u64::MAX);
    running_launches(state, limits, |stream, op| {
        op.queued_ns < ended_ns && call.may_be_in(stream.context)
    })
}

/// Those of the suspects that may have been running, as one root.
pub fn running_launches(
    state: &ProcessState,
    limits: Limits,
    is_suspect: impl Fn(&Stream, &Op) -> bool,
) -> Option<Root> {
    let scene = Scene::of(slice::from_ref(state), limits);
    let graph = rules::draw(&scene);
    let (search, subject) = (Search::new(&scene, &graph), &scene.processes[0]);
    let mut launches: Vec<_> = (subject.ops())
        .filter(|(stream, op)| op.call.role() == Role::Launch && is_suspect(stream, op))
        .map(|(stream, op)| (op.queued_ns, subject.op_node(stream, op)))
        .filter(|&(_, node)| search.may_be_running(node))
        .collect();
    launches.sort_unstable();
    let nodes: Vec<_> = launches.into_iter().map(|(_, node)| node).collect();
    (!nodes.is_empty()).then(|| roots::of_candidates(&scene, &nodes))
}
