//! Threads create and destroy a context for each task.

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use super::{Arm, Hazard, Outcome};
use crate::cuda::{self, Context};
use crate::probe::worker::Rig;
use crate::probe::worker::protocol::Failure;
use crate::report::model::Observation;
use crate::units;

pub const HAZARD: Hazard = Hazard {
    name: "context-churn",
    trigger: "a new context for each task, on many threads",
    symptom: "More threads make a program no faster, and a test suite takes many times as long as it should.",
    mechanism: "Creating and destroying a context is slow, and the driver does it for one thread at a time.",
    cure: "Keep a pool of contexts, and push and pop them.",
    uses: &[],
    run,
};

const THREADS: [usize; 3] = [1, 2, 4];
/// Four threads that take this many times as long as one are taking turns.
const SERIALIZED: u32 = 2;
/// Tasks that are quicker than this are no problem, however they scale.
const NOTICEABLE: Duration = Duration::from_millis(5);
/// Pooled tasks are so short that the scheduler's noise would show in a single try.
const POOLED_TRIES: usize = 5;

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let mut pool = [None; 4];
    if arm == Arm::Cure {
        for place in &mut pool {
            *place = Some(rig.device.create_context().and_then(|_| Context::pop())?);
        }
    }
    let mut times = [Duration::MAX; 3];
    for _ in 0..if arm == Arm::Cure { POOLED_TRIES } else { 1 } {
        for (time, threads) in times.iter_mut().zip(THREADS) {
            *time = slowest_task(rig, &pool[..threads])?.min(*time);
        }
    }

    let [one, two, four] = times.map(units::duration);
    let seen = Observation::new(
        times[2] >= NOTICEABLE.max(times[0] * SERIALIZED),
        format!("With one task each, 1, 2 and 4 threads took {one}, {two} and {four}."),
    );
    let add = |seen: Observation, (threads, time)| {
        seen.figure(format!("threads_{threads}_ms"), units::to_millis(time))
    };
    Ok(THREADS.into_iter().zip(times).fold(seen, add))
}

/// Runs one task for each entry at once: in that context, or else in one of its own.
fn slowest_task(rig: &'static Rig, contexts: &[Option<Context>]) -> Result<Duration, Failure> {
    let together = Arc::new(Barrier::new(contexts.len()));
    let start = |&pooled: &Option<Context>| {
        let together = Arc::clone(&together);
        rig.spawn("task", move || {
            together.wait();
            let began = Instant::now();
            // A lack of memory for so many contexts is the caller's to judge.
            Ok(task(rig, pooled).map(|()| began.elapsed()))
        })
    };
    let threads = contexts.iter().map(start).collect::<Result<Vec<_>, _>>()?;
    threads.into_iter().try_fold(Duration::ZERO, |slowest, thread| Ok(thread.join()??.max(slowest)))
}

fn task(rig: &Rig, pooled: Option<Context>) -> cuda::Result {
    match pooled {
        Some(context) => context
            .push()
            .and_then(|()| Context::synchronize())
            .and_then(|()| Context::pop().map(drop)),
        None => rig
            .device
            .create_context()
            .and_then(|context| Context::synchronize().and(context.destroy())),
    }
}
