//! Calls that blocked though waiting is not their purpose, and the calls that they held up.

use std::time::Duration;

use crate::abi::Role;
use crate::analysis::advice::{self, Reason};
use crate::analysis::rules::driver_lock;
use crate::analysis::threads;
use crate::evidence::{CallSpan, Facts, Incident, Limits, Process};
use crate::report::model::{Finding, Kind, Link, ThreadRole, ThreadState, What};
use crate::units;

/// Ending a context takes up to this long with an idle GPU.
const TEARDOWN: Duration = Duration::from_secs(1);
const MOST_VICTIMS: usize = 16;

/// The call that kept this one waiting for the driver's lock.
fn holder(incident: &Incident) -> Option<&CallSpan> {
    let Facts::Slow { ended_with } = &incident.facts else { return None };
    ended_with.iter().find(|earlier| driver_lock::holds_up(earlier, &incident.call))
}

pub fn hidden_sync(process: &Process, incident: &Incident, limits: Limits) -> Option<Finding> {
    let (call, role) = (&incident.call, incident.call.call.role());
    // Until the GPU has been given work, there is nothing to wait for.
    let is_early =
        call.ended_ns.is_some_and(|ended| process.first_work_ns.is_none_or(|first| ended < first));
    let is_usual_teardown =
        role == Role::EndContext && call.time < limits.threshold.saturating_add(TEARDOWN);
    if role == Role::Wait
        || role.is_startup()
        || is_early
        || is_usual_teardown
        || holder(incident).is_some()
    {
        return None;
    }
    let Reason { cause, why, cure } = advice::reason(call, process.launches_block);
    let culprit = threads::blocked(process, call, ThreadRole::Caller);
    let mut finding = Finding::warning(
        Kind::HiddenSync,
        format!("{} blocked for {}", call.call, units::duration(call.time)),
    )
    .detail(why)
    .remedy(cure)
    .cause(cause)
    .evidence("blocked_ms", units::to_millis(call.time));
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
        let at = thread
            .location
            .as_ref()
            .filter(|it| it.is_telling())
            .map(|it| format!(" at {}", it.short()));
        let text =
            format!("{text} in {}{}", name.as_deref().unwrap_or_default(), at.unwrap_or_default());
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
