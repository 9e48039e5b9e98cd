//! What a short look at a running job can conclude.
//!
//! The graph is that of `watch`. But a wait that has lasted through a few samples is no hang yet,
//! so it is a warning unless it is proven stuck or is known to have outlasted the timeout.

use std::time::Duration;

use super::{Explained, RAISE_TIMEOUT, State, deadlocked, locks, standstill};
use crate::abi::Call;
use crate::analysis::places;
use crate::evidence::{
    Access, Limits, Look, ProcessState, Snapshot, Standstill, without_parameters,
};
use crate::report::model::{Cause, Kind, Link, Root, Severity, What};
use crate::units;

/// That of `watch`.
const USUAL_HANG_TIMEOUT: Duration = Duration::from_secs(60);

pub fn explain(snapshot: &Snapshot, look: Look, limits: Limits) -> Vec<Explained> {
    let mut all = super::explain(snapshot, limits);
    for explained in &mut all {
        let root = explained.draft.finding.root.as_deref().map(|root| (root.pid, root.rank));
        if let Some(state) = snapshot.processes.iter().find(|it| Some((it.pid, it.rank)) == root) {
            reword(explained, state);
            let finding = &mut explained.draft.finding;
            finding.remedy = finding.remedy.replace("--gpu-dump", "--gpu");
            if finding.root.as_ref().is_some_and(|root| root.what.is_on_device()) {
                *finding = finding.clone().detail("Its time is counted from the first sample.");
            }
            add_kernels(explained, state);
        }
        temper(explained, look);
    }
    let still = Standstill { time: look.time, ..Standstill::default() };
    all.extend(locks::deadlocks(snapshot, still, limits, &deadlocked(&all)));

    let is_known =
        |state: &ProcessState| matches!(state.access(), Some(Access::Stacks | Access::Record));
    if all.is_empty()
        && look.samples > 1
        && snapshot.processes.iter().all(|it| is_known(it) && !places::is_moving(it))
    {
        let message = format!("nothing in the job has moved for {}", units::duration(look.time));
        all.extend(standstill::finding(snapshot, message, look.time).map(|mut draft| {
            draft.finding = draft.finding.cause(Cause::Idle).remedy(
                "No deadlock is proven, so it may only be idle. If it should be working, look at what those lines wait for.",
            );
            Explained::of_standstill(draft, State::Harmless)
        }));
    }
    all
}

fn temper(explained: &mut Explained, look: Look) {
    let (finding, time) = (&mut explained.draft.finding, explained.draft.times.longest);
    let call = finding.call.as_ref().and_then(|name| Call::named(name.as_bytes()));
    // Any other call may only be slow, as one that compiles a module is.
    let is_proven = finding.kind == Kind::Deadlock
        && finding.root.as_ref().is_some_and(|root| root.exact)
        && call.is_none_or(|call| call.waits_for_context() || call.is_explicit_wait());
    let is_overdue = time >= look.hang_timeout.unwrap_or(USUAL_HANG_TIMEOUT);
    let is_hang = is_overdue && look.hang_timeout.is_some() && explained.state == State::Stuck;
    match finding.kind {
        _ if is_proven => return,
        Kind::LongWait if is_hang => {
            (finding.kind, finding.severity) = (Kind::Hang, Severity::Error)
        }
        Kind::RankMissing if is_hang => finding.severity = Severity::Error,
        Kind::Hang | Kind::Deadlock if !is_overdue => {
            (finding.kind, finding.severity) = (Kind::LongWait, Severity::Warning)
        }
        // Another thread of a rank may yet enter the collective that it lacks.
        Kind::CollectiveMismatch if finding.has_cause(Cause::OppositeOrders) && !is_overdue => {
            finding.severity = Severity::Warning
        }
        _ => {}
    }
    if finding.severity == Severity::Warning && !is_overdue && look.hang_timeout.is_none() {
        let remedy = finding.remedy.replace(RAISE_TIMEOUT, "");
        let advice = "To wait longer, and then call it a hang, give --hang-timeout.";
        finding.remedy = format!("{} {advice}", remedy.trim_end()).trim_start().into();
    }
}

/// Without a record, neither the start of a call nor the work before it is known.
fn reword(explained: &mut Explained, state: &ProcessState) {
    let (finding, time) =
        (&mut explained.draft.finding, units::duration(explained.draft.times.longest));
    let Some(root) = finding
        .root
        .as_ref()
        .filter(|it| it.what == What::Call && state.access() == Some(Access::Stacks))
    else {
        return;
    };
    let at = places::at(root.location.as_ref());
    finding.message = format!(
        "every sample for {time} found a thread in {}{at}",
        root.name.as_deref().unwrap_or("the driver")
    );
    finding.detail = "It is one long call, or a loop that spends nearly all its time there.".into();
    finding.remedy =
        match state.attached.as_ref().and_then(|attached| attached.debugger.as_ref()) {
            None => "--gpu names the kernel that it waits for.",
            Some(_) => "Run the job under watch to see which work it waits for.",
        }
        .into();
}

fn add_kernels(explained: &mut Explained, state: &ProcessState) {
    let (kernels, finding) = (state.active_kernels(), &mut explained.draft.finding);
    let Some(old) = finding
        .root
        .as_ref()
        .filter(|it| !kernels.is_empty() && (it.what == What::Call || it.what.runs()))
    else {
        return;
    };
    let names: Vec<_> = kernels.iter().map(|kernel| without_parameters(&kernel.name)).collect();
    let places = kernels.iter().zip(&names).map(|(kernel, name)| match &kernel.location {
        Some(location) => format!("{name} at {}", location.short()),
        None => format!("{name}, which has no line information (nvcc -lineinfo)"),
    });
    let sentence = format!("cuda-gdb finds the GPU running {}.", Vec::from_iter(places).join("; "));
    if old.what == What::Call {
        // Where a kernel was launched is not known, so it has no location as a root.
        let mut roots: Vec<_> = (kernels.iter())
            .map(|it| Root {
                name: Some(it.name.clone()),
                grid: Some(it.grid),
                block: Some(it.block),
                exact: kernels.len() == 1,
                ..Root::new(What::Kernel, state.pid, state.rank)
            })
            .collect();
        let root = match roots.len() {
            1 => roots.remove(0),
            _ => Root {
                exact: false,
                candidates: roots,
                ..Root::new(What::Kernel, state.pid, state.rank)
            },
        };
        let subject = crate::analysis::roots::subject(&root);
        finding.message = format!("{}, behind {subject}", finding.message);
        let (what, name, pid, rank) = (root.what, root.name.clone(), root.pid, root.rank);
        finding.chain.push(Link {
            what,
            name,
            location: None,
            pid,
            rank,
            text: format!("behind {subject}"),
            inferred: true,
        });
        finding.root = Some(Box::new(root));
        finding.detail.clear();
        finding.remedy = "Look in the kernel for a loop or barrier that cannot end, or for something that it waits for.".into();
    }
    finding.detail = format!("{sentence} {}", finding.detail).trim_end().into();
}
