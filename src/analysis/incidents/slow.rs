//! Calls that blocked though waiting is not their purpose, and the calls that they held up.

use std::time::Duration;

use super::memory;
use crate::abi::Role;
use crate::analysis::advice::{self, Reason};
use crate::analysis::lines::{self, cures};
use crate::analysis::rules::driver_lock;
use crate::analysis::{places, threads};
use crate::evidence::{CallSpan, Facts, Incident, Language, Limits, Place, Process};
use crate::report::model::{Cause, Finding, Kind, Link, ThreadRole, ThreadState, What};
use crate::units;

/// Ending a context takes up to this long with an idle GPU.
const TEARDOWN: Duration = Duration::from_secs(1);
/// So does a library's first use of something, such as loading a kernel from a cold disk.
const FIRST_USE: Duration = Duration::from_secs(2);
const MOST_VICTIMS: usize = 16;

/// The call that kept this one waiting for the driver's lock.
fn holder(incident: &Incident) -> Option<&CallSpan> {
    let Facts::Slow { ended_with } = &incident.facts else { return None };
    ended_with.iter().find(|earlier| driver_lock::holds_up(earlier, &incident.call))
}

/// Whether it is work that a library does once, and that is slow whatever the GPU is doing.
fn is_one_off(process: &Process, Incident { call, times, .. }: &Incident, place: &Place) -> bool {
    // What a program asks of the driver or the runtime itself, it can do at another time.
    let is_the_programs = place.location.as_ref().filter(|it| it.is_users()).is_some_and(|line| {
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

pub fn hidden_sync(process: &Process, incident: &Incident, limits: Limits) -> Option<Finding> {
    let (call, role) = (&incident.call, incident.call.call.role());
    // Until the GPU has been given work, there is nothing to wait for.
    let is_early =
        call.ended_ns.is_some_and(|ended| process.first_work_ns.is_none_or(|first| ended < first));
    let is_usual_teardown =
        role == Role::EndContext && call.time < limits.threshold.saturating_add(TEARDOWN);
    let place = Place::of(&Vec::from_iter(process.stacks.frames(call.stack)));
    let is_start_up = call.time < limits.threshold.saturating_add(FIRST_USE)
        && is_one_off(process, incident, &place);
    if lines::is_explicit(call.call, &place)
        || is_start_up
        || memory::is_part_of_retry(process, call)
        || role.is_startup()
        || is_early
        || is_usual_teardown
        || holder(incident).is_some()
    {
        return None;
    }
    let Reason { cause, why, cure } = match role {
        Role::Wait => Reason {
            cause: Cause::LibraryWait,
            why: "The line does not ask for a synchronize, but the library makes one.",
            cure: cures::GENERAL,
        },
        _ => advice::reason(call, process.launches_block),
    };
    let moves_data = matches!(role, Role::Wait | Role::Copy | Role::CopyAsync | Role::Free);
    let cure = place.through.as_deref().filter(|_| moves_data).and_then(cures::of).unwrap_or(cure);
    let culprit = threads::blocked(process, call, ThreadRole::Caller);
    let mut finding = Finding::warning(
        Kind::HiddenSync,
        format!("{} blocked for {}", call.call, units::duration(call.time)),
    )
    .detail(why)
    .remedy(cure)
    .cause(cause)
    .evidence("blocked_ms", units::to_millis(call.time));
    if let Some(through) = place.through {
        finding =
            finding.detail(format!("It came through {through}.")).evidence("through", through);
    }
    if call.ended_ns.is_none() {
        finding = finding.detail("It had not returned when the program ended.");
    }
    let is_victim = |other: &&Incident| {
        holder(other).is_some_and(|it| (it.call, it.stack) == (call.call, call.stack))
    };
    let victims: Vec<_> = process.incidents.iter().filter(is_victim).collect();
    let shown = victims
        .iter()
        .take(MOST_VICTIMS)
        .map(|it| threads::blocked(process, &it.call, ThreadRole::Victim));
    finding.threads = [culprit].into_iter().chain(shown).collect();
    if let [culprit, victim, ..] = &finding.threads[..] {
        finding.chain = chain(victim, culprit);
        let count = victims.iter().map(|victim| victim.times.count).sum();
        finding = finding
            .detail(format!("It held up {} of other threads.", units::counted(count, "call")));
    }
    Some(finding)
}

fn chain(victim: &ThreadState, culprit: &ThreadState) -> Vec<Link> {
    let call = |thread: &ThreadState, text: String, inferred| {
        let name = thread.call.clone();
        let at = places::at(thread.location.as_ref());
        let text = format!("{text} in {}{at}", name.as_deref().unwrap_or_default());
        Link {
            what: What::Call,
            name,
            location: thread.location.clone(),
            pid: thread.pid,
            rank: thread.rank,
            text,
            inferred,
        }
    };
    let first = call(victim, format!("{} was", victim.label()), false);
    let (name, text) = (Some("the driver's lock".into()), "waiting for the driver's lock".into());
    let lock =
        Link { what: What::Lock, name, location: None, text, inferred: true, ..first.clone() };
    vec![first, lock, call(culprit, format!("which {} held", culprit.label()), true)]
}
