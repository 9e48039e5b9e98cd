//! Calls that blocked though waiting is not their purpose, and the calls that they held up.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::time::Duration;

use super::memory;
use crate::abi::Role;
use crate::analysis::diagnosis::{Diagnosis, Source, State};
use crate::analysis::graph::{self, Edge, Rule, Search};
use crate::analysis::problem::{HiddenSync, Problem};
use crate::analysis::rules::{self, driver_lock};
use crate::analysis::scene::Scene;
use crate::analysis::stalls::chain;
use crate::analysis::{advice, lines, places, roots, threads};
use crate::evidence::{
    Backlog, CallId, CallSpan, Facts, Incident, Job, Language, Limits, Place, Process, ProcessId,
    ProcessState, Thread,
};
use crate::report::model::{
    Cause, Kind, Link, Root, Severity, ThreadRole, ThreadState, What, name_of,
};

/// Ending a context takes up to this long with an idle GPU.
const TEARDOWN: Duration = Duration::from_secs(1);
/// So does a library's first use of something, such as loading a kernel from a cold disk.
const FIRST_USE: Duration = Duration::from_secs(2);
const MOST_VICTIMS: usize = 16;

/// What the job's snapshots say of its slow calls.
#[derive(Default)]
pub struct Waits {
    /// The calls that another diagnosis accounts for.
    explained: HashSet<(ProcessId, CallId)>,
    /// The rank that was late for a call, where no timeout had passed and the job went on.
    late_ranks: HashMap<(ProcessId, CallId), Root>,
    /// The calls that were in a snapshot.
    seen: HashSet<(ProcessId, CallId)>,
}

impl Waits {
    pub fn new<'a>(job: &Job, diagnoses: impl Iterator<Item = &'a Diagnosis>) -> Self {
        let mut waits = Self::default();
        for diagnosis in diagnoses.filter(|diagnosis| diagnosis.is_about_ranks()) {
            let calls = diagnosis
                .stalls()
                .iter()
                .map(|(process, (_, tid, began_ns))| (process.clone(), (*tid, *began_ns)));
            let has_passed = diagnosis
                .wait
                .as_ref()
                .is_some_and(|wait| wait.source == Source::Early && wait.state == State::Ended);
            match diagnosis
                .root
                .as_ref()
                .filter(|_| has_passed && diagnosis.kind == Kind::RankMissing)
            {
                Some(rank) => waits.late_ranks.extend(calls.map(|call| (call, rank.clone()))),
                None => waits.explained.extend(calls),
            }
        }
        for state in job
            .snapshots
            .iter()
            .filter(|snapshot| !snapshot.is_early)
            .flat_map(|snapshot| &snapshot.processes)
        {
            waits.seen.extend(
                state
                    .threads
                    .iter()
                    .flat_map(|thread| &thread.call)
                    .map(|call| (state.id(), call.id())),
            );
        }
        waits
    }
}

/// The work on the device that a call waited for.
struct Awaited {
    root: Root,
    chain: Vec<Link>,
    /// Whether something showed that it had not finished.
    is_proven: bool,
    /// Whether the thread's own stream needed it anyway.
    is_own: bool,
}

fn awaited(
    process: &Process,
    call: &CallSpan,
    backlog: &Backlog,
    limits: Limits,
) -> Option<Awaited> {
    let thread =
        Thread { tid: call.tid, stack: call.stack, call: Some(call.clone()), ..Thread::default() };
    let (work, stacks) = (backlog.work.clone(), process.stacks.clone());
    let Process { pid, rank, launches_block, .. } = *process;
    let state = ProcessState {
        pid,
        rank,
        launches_block,
        threads: vec![thread],
        work,
        stacks,
        ..ProcessState::default()
    };
    let scene = Scene::of(slice::from_ref(&state), limits);
    let graph = rules::draw(&scene);
    let (search, view) = (Search::new(&scene, &graph), &scene.processes[0]);
    let trace = search.trace(view.thread_node(call.tid));
    let graph::Cause::Candidates(nodes) = &trace.cause else { return None };
    scene.op(nodes[0])?;

    let own_stream = call.op.map(|op| op.stream).or(backlog.own_stream);
    // A thread that launches nothing has no stream of its own, and is held up only by work that stands still.
    let is_flowing = nodes
        .iter()
        .filter_map(|&node| scene.op(node))
        .all(|(stream, _)| stream.stalled < limits.threshold / 4);
    let own = own_stream.and_then(|stream| state.work.stream(stream));
    let own = own.and_then(|stream| Some(view.op_node(stream, stream.ops.last()?)));
    let needed = own.map(|last| {
        graph.reach(last, |edge: Edge| matches!(edge.rule, Rule::StreamOrder | Rule::Event))
    });
    let root = roots::of_candidates(&scene, nodes);
    let caller = threads::caller(process, call, ThreadRole::Caller);
    Some(Awaited {
        chain: chain::past_links(
            &scene,
            &trace,
            in_call(&caller, format!("{} was", caller.label()), false),
            &root,
        ),
        root,
        is_proven: search.is_proven_unfinished(&trace),
        is_own: (own_stream.is_none() && is_flowing)
            || needed.is_some_and(|needed| nodes.iter().any(|&node| needed.contains(node))),
    })
}

/// The call that kept this one waiting for the driver's lock.
fn holder(incident: &Incident) -> Option<&CallSpan> {
    let Facts::Slow { ended_with, .. } = &incident.facts else { return None };
    ended_with.iter().find(|earlier| driver_lock::holds_up(earlier, &incident.call))
}

/// Whether it is work that a library does once, and that is slow whatever the GPU is doing.
fn is_one_off(process: &Process, Incident { call, times, .. }: &Incident, place: &Place) -> bool {
    // What a program asks of the driver or the runtime itself, it can do at another time.
    let is_the_programs =
        place.location.as_ref().filter(|place| place.is_users()).is_some_and(|line| {
            match (line.language, &place.through) {
                (Language::Native, through) => through.iter().all(|name| name.starts_with("cuda")),
                _ => process.stacks.frames(call.stack).next() == Some(line),
            }
        });
    let is_before_launches = process.first_launch_ns.is_some_and(|first| call.began_ns <= first);
    !is_the_programs
        && match call.call.role() {
            Role::Load | Role::Resolve => true,
            Role::Launch => call.is_first_launch,
            Role::Allocate | Role::Map | Role::CreateStream | Role::Configure => times.count == 1,
            _ => place.is_in_setup || is_before_launches,
        }
}

/// Whether the time is no hidden sync, whatever the GPU was doing.
fn is_excused(
    process: &Process,
    incident: &Incident,
    place: &Place,
    job: &Job,
    waits: &Waits,
) -> bool {
    let (call, role, id) =
        (&incident.call, incident.call.call.role(), (process.id(), incident.call.id()));
    // Until the GPU has been given work, there is nothing to wait for.
    let is_before_work =
        call.ended_ns.is_some_and(|ended| process.first_work_ns.is_none_or(|first| ended < first));
    let is_usual_teardown =
        role == Role::EndContext && call.time < job.limits.threshold.saturating_add(TEARDOWN);
    // A dump ends its process in the call that would have told of the fault.
    let is_dumped = job.dumps.iter().any(|dump| dump.is_of(&id.0));
    let is_explained = waits.explained.contains(&id)
        || call.code.is_sticky()
        || (call.ended_ns.is_none() && (is_dumped || waits.seen.contains(&id)));
    lines::is_explicit(call.call, place)
        || memory::is_part_of_retry(process, call)
        || role.is_startup()
        || is_before_work
        || is_usual_teardown
        || is_explained
        || holder(incident).is_some()
}

pub fn hidden_sync(
    process: &Process,
    incident: &Incident,
    job: &Job,
    waits: &Waits,
) -> Option<Diagnosis> {
    let (call, Facts::Slow { backlog, .. }) = (&incident.call, &incident.facts) else {
        return None;
    };
    let place = Place::of(&Vec::from_iter(process.stacks.frames(call.stack)));
    if is_excused(process, incident, &place, job, waits) {
        return None;
    }
    let awaited = backlog.as_ref().and_then(|backlog| awaited(process, call, backlog, job.limits));
    let awaited = awaited.filter(|awaited| awaited.is_proven || awaited.is_own);
    let is_behind_other = awaited.as_ref().is_some_and(|awaited| !awaited.is_own);
    let is_start_up = call.time < job.limits.threshold.saturating_add(FIRST_USE)
        && is_one_off(process, incident, &place);
    if is_start_up && !is_behind_other {
        return None;
    }

    let is_victim = |other: &&Incident| {
        holder(other).is_some_and(|held| (held.call, held.stack) == (call.call, call.stack))
    };
    let victims: Vec<_> = process.incidents.iter().filter(is_victim).collect();
    let threads: Vec<_> = victims
        .iter()
        .take(MOST_VICTIMS)
        .map(|victim| threads::blocked(process, &victim.call, ThreadRole::Victim))
        .collect();
    let cause = advice::reason(call, process.launches_block).cause;
    // These wait for their own stream, unless they were seen to wait for another.
    let waits_for_own = matches!(
        cause,
        Cause::LibraryWait
            | Cause::SynchronousCopy
            | Cause::PageableCopy
            | Cause::QueueFull
            | Cause::LaunchBlocking
    );
    let is_own_work =
        victims.is_empty() && !is_behind_other && (waits_for_own || awaited.is_some());
    let gate = job.run.as_ref().and_then(|run| run.gate.as_ref());
    let is_gated = gate.is_some_and(|gate| {
        gate.baseline.is_some() || gate.fail_on.contains(&name_of(Kind::HiddenSync))
    });

    let late_rank = waits.late_ranks.get(&(process.id(), call.id()));
    let (work, mut chain) = awaited
        .filter(|awaited| awaited.is_proven && late_rank.is_none())
        .map(|awaited| (Some(awaited.root), awaited.chain))
        .unwrap_or_default();
    if let Some(victim) = threads.first() {
        let culprit = threads::caller(process, call, ThreadRole::Caller);
        chain =
            behind_lock(victim, &culprit).into_iter().chain(chain.into_iter().skip(1)).collect();
    }
    let problem = Problem::HiddenSync(Box::new(HiddenSync {
        call: call.clone(),
        launches_block: process.launches_block,
        through: place.through,
        victims: victims.iter().map(|victim| victim.times.count).sum(),
        awaited: late_rank.cloned().or(work),
    }));
    let severity = if is_own_work && !is_gated { Severity::Info } else { Severity::Warning };
    Some(Diagnosis {
        threads,
        chain,
        ..Diagnosis::new(severity, Kind::HiddenSync, problem).cause(cause)
    })
}

fn in_call(thread: &ThreadState, text: String, inferred: bool) -> Link {
    let (name, location) = (thread.call.clone(), thread.location.clone());
    let text = format!(
        "{text} in {}{}",
        name.as_deref().unwrap_or_default(),
        places::at(location.as_ref())
    );
    Link { what: What::Call, name, location, pid: thread.pid, rank: thread.rank, text, inferred }
}

fn behind_lock(victim: &ThreadState, culprit: &ThreadState) -> [Link; 3] {
    let first = in_call(victim, format!("{} was", victim.label()), false);
    let (name, text) = (Some("the driver's lock".into()), "waiting for the driver's lock".into());
    let lock =
        Link { what: What::Lock, name, location: None, text, inferred: true, ..first.clone() };
    [first, lock, in_call(culprit, format!("which {} held", culprit.label()), true)]
}
