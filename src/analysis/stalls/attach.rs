//! What a short look at a running job can conclude.
//!
//! The graph is that of `watch`. But a wait that has lasted through a few samples is no hang yet,
//! so it is a warning unless it is proven stuck or is known to have outlasted the timeout.

use std::time::Duration;

use super::{Context, deadlocked, locks, standstill};
use crate::analysis::diagnosis::{Diagnosis, Source, State, Waiting};
use crate::analysis::places;
use crate::evidence::{Access, Look, ProcessState, Snapshot};
use crate::report::model::{Cause, Kind, Severity};

/// That of `watch`.
const USUAL_HANG_TIMEOUT: Duration = Duration::from_secs(60);

pub fn diagnose(snapshot: &Snapshot, look: Look, context: Context) -> Vec<Diagnosis> {
    let source = Source::Attach { is_brief: false };
    let mut all = super::diagnose(snapshot, context, source);
    all.iter_mut().for_each(|diagnosis| set_severity(diagnosis, look));
    all.extend(locks::deadlocks(snapshot, look.time, context.limits, source, &deadlocked(&all)));

    let is_still = |state: &ProcessState| {
        matches!(state.access(), Some(Access::Stacks | Access::Record)) && !places::is_moving(state)
    };
    if all.is_empty() && look.samples > 1 && snapshot.processes.iter().all(is_still) {
        all.extend(standstill::of_places(
            snapshot,
            Waiting::new(look.time, State::Harmless, source),
            None,
            None,
        ));
    }
    all
}

fn set_severity(diagnosis: &mut Diagnosis, look: Look) {
    // Any other call may only be slow, as one that compiles a module is.
    let is_proven = diagnosis.kind == Kind::Deadlock
        && diagnosis.root.as_ref().is_some_and(|root| root.exact)
        && diagnosis.call.is_none_or(|call| call.waits_for_context() || call.is_explicit_wait());
    let is_overdue = diagnosis.times.longest >= look.hang_timeout.unwrap_or(USUAL_HANG_TIMEOUT);
    let is_hang =
        is_overdue && look.hang_timeout.is_some() && diagnosis.state() == Some(State::Stuck);
    match diagnosis.kind {
        _ if is_proven => return,
        Kind::LongWait | Kind::RankMissing if is_hang => diagnosis.raise_to_error(),
        Kind::Hang | Kind::Deadlock if !is_overdue => diagnosis.lower_to(Severity::Warning),
        // Another thread of a rank may yet enter the collective that it lacks.
        _ if diagnosis.cause == Some(Cause::OppositeOrders) && !is_overdue => {
            diagnosis.lower_to(Severity::Warning)
        }
        _ => {}
    }
    let is_brief =
        diagnosis.severity == Severity::Warning && !is_overdue && look.hang_timeout.is_none();
    diagnosis.wait.iter_mut().for_each(|wait| wait.source = Source::Attach { is_brief });
}
