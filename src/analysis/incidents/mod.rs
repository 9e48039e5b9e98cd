//! Findings about calls that have returned.

mod capture;
pub mod fault;
mod free;
mod late;
mod memory;
mod slow;

use std::collections::HashSet;

use super::draft::Draft;
use super::lines::recompile;
use super::{roots, threads};
use crate::evidence::{
    CallSpan, CreatedContexts, Facts, Incident, Limits, Process, Times, WaitId, WaitKind,
};
use crate::report::model::{Finding, Kind, ThreadRole};
use crate::units;

/// Two contexts on a device are common: a library's own, beside the runtime's.
const CHURN: u64 = 3;

/// `explained` has the waits, by process id, that another finding accounts for.
pub fn drafts(process: &Process, limits: Limits, explained: &HashSet<(u32, WaitId)>) -> Vec<Draft> {
    let mut incidents = Vec::from_iter(&process.incidents);
    incidents.sort_by_key(|incident| incident.call.began_ns);
    let draft = |incident: &Incident| {
        let call = &incident.call;
        let finding = match &incident.facts {
            Facts::Slow { .. }
                if explained
                    .contains(&(process.pid, (WaitKind::Call, call.tid, call.began_ns))) =>
            {
                return None;
            }
            Facts::Slow { .. } => slow::hidden_sync(process, incident, limits)?,
            Facts::FailedFree(pointer) => free::finding(process, call, pointer),
            Facts::CaptureError { captures, follows_refusal } => {
                capture::finding(process, call, captures, *follows_refusal)?
            }
            Facts::AfterFork => forked_child(process, call),
            Facts::AfterTeardown => late::finding(process, call)?,
            Facts::OutOfMemory { bytes, was_retried } => {
                memory::finding(process, call, *bytes, *was_retried)
            }
            Facts::DeviceFault(work) => return Some(fault::draft(process, call, work, limits)),
        };
        Some(at_call(finding, process, call, incident.times))
    };
    let churn = process.contexts.iter().filter(|contexts| contexts.creating.count >= CHURN);
    incidents
        .into_iter()
        .filter_map(draft)
        .chain(churn.map(|it| context_churn(process, it)))
        .chain(process.loads.iter().filter_map(|loads| recompile::draft(process, loads)))
        .collect()
}

/// A finding whose cause is the call itself.
fn at_call(finding: Finding, process: &Process, call: &CallSpan, times: Times) -> Draft {
    let site = process.stacks.location(call.stack);
    let root = roots::of_call(process.pid, process.rank, call, site);
    Draft::new(finding.call(call.call).root(root), process.pid, site, times).located()
}

fn forked_child(process: &Process, call: &CallSpan) -> Finding {
    Finding::warning(Kind::ForkedChild, format!("{} failed in a forked child", call.call))
        .detail(format!(
            "It returned {}: CUDA cannot be used in a process that was forked after cuInit.",
            call.code
        ))
        .remedy("Start workers with spawn or forkserver, or fork before the first CUDA call.")
        .thread(threads::caller(process, call, ThreadRole::Caller))
}

fn context_churn(process: &Process, contexts: &CreatedContexts) -> Draft {
    let [creating, destroying] =
        [contexts.creating.total, contexts.destroying].map(units::duration);
    let message =
        format!("{} contexts were created on device {}", contexts.creating.count, contexts.device);
    let finding = Finding::warning(Kind::ContextChurn, message)
        .detail(format!(
            "On {}, creating them took {creating} in all, and destroying them {destroying}.",
            units::counted(contexts.threads.len() as u64, "thread")
        ))
        .detail("The driver does this for one thread at a time.")
        .remedy("Share the primary context, or keep a pool of contexts and push one for each task.")
        .evidence("threads", contexts.threads.len())
        .thread(threads::caller(process, &contexts.example, ThreadRole::Caller));
    let cost = Times {
        total: contexts.creating.total.saturating_add(contexts.destroying),
        ..contexts.creating
    };
    at_call(finding, process, &contexts.example, cost)
}
