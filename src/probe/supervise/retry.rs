//! Trying again while the driver says that it is not ready yet, as it does on a booting node.

use std::time::{Duration, Instant};
use std::{mem, thread};

use super::{Ending, Limits, Run, TICK, attempt};
use crate::probe::worker::protocol::Failure;
use crate::system::signals;
use crate::system::simulation::Simulation;

const PAUSE: Duration = Duration::from_secs(1);

/// Carries out the runs that have not ended, and calls `on_tick` meanwhile.
///
/// Only a deadline says how long the caller can wait, so with none there is one attempt. Each
/// attempt has a new worker, since a process may keep the result of its first `cuInit`.
pub fn run(
    runs: &mut [Run],
    limits: Limits,
    simulation: Option<&Simulation>,
    mut on_tick: impl FnMut(&[Run]),
) {
    attempt(runs, limits, simulation, &mut on_tick);
    while runs.iter().any(is_not_ready) && pause(limits) {
        let restart = |run: &mut Run| {
            let again = is_not_ready(run).then(|| run.sibling(run.job.clone()))?;
            Some(mem::replace(run, again))
        };
        let refused: Vec<_> = runs.iter_mut().map(restart).collect();
        attempt(runs, limits, simulation, &mut on_tick);
        for (run, refused) in runs.iter_mut().zip(refused) {
            // cuInit itself can wait for the fabric, which is no hang.
            if let (Some(Ending::Overdue { .. }), None, Some(refused)) =
                (&run.ending, run.log.startup, refused)
            {
                run.ending = refused.ending;
            }
        }
    }
}

fn is_not_ready(run: &Run) -> bool {
    matches!(run.ending, Some(Ending::Failed(Failure::Driver(error))) if error.code.is_temporary())
        && run.log.startup.is_none()
}

/// Waits for the next attempt, and says whether there is to be one.
fn pause(limits: Limits) -> bool {
    let end = Instant::now() + PAUSE;
    if limits.deadline.is_none_or(|deadline| end >= deadline) {
        return false;
    }
    tracing::debug!("the driver is not ready; trying again");
    while Instant::now() < end && signals::received().is_none() {
        thread::sleep(TICK);
    }
    signals::received().is_none()
}
