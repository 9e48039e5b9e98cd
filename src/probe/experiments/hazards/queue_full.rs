//! Launches block once a stream's queue is full.

use super::{Arm, Hazard, Outcome, Use, waited};
use crate::cuda::Stream;
use crate::probe::experiments::calls::Stage;
use crate::probe::experiments::decide::decide;
use crate::probe::experiments::hold::{Patience, Timing};
use crate::probe::worker::Rig;
use crate::units;

pub const HAZARD: Hazard = Hazard {
    name: "queue-full",
    trigger: "too many launches behind a running kernel",
    symptom: "Launches that took microseconds suddenly block for as long as a kernel runs.",
    mechanism: "A stream queues a fixed number of operations. The next launch waits for room, and for ever if the running kernel waits for the same thread.",
    cure: "Bound the work in flight: launch a batch only once the one before it has finished.",
    uses: &[Use::Latch],
    run,
};

const LAUNCHES: u64 = 16_384;
const BATCH: u64 = 256;

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let Stage { mut latch, bench, .. } = Stage::new(rig, Stream::non_blocking()?)?;
    let launch = bench.launcher(rig.kernels, bench.held);

    let decision = decide(|hold| {
        let window = latch.hold(bench.held, Patience::of(hold))?;
        let (mut slowest, mut queued, was_held) = (Timing::default(), 0, window.is_held());
        for launched in 0..LAUNCHES {
            // With the bound, the host is free to do something else: here, to release the latch.
            if arm == Arm::Cure && launched > 0 && launched % BATCH == 0 {
                window.release()?;
                bench.held.synchronize()?;
            }
            let (result, timing) = window.time(launch);
            result?;
            if timing.let_go_after.is_some() {
                slowest = timing;
                break;
            }
            queued += u64::from(window.is_held());
            slowest.duration = slowest.duration.max(timing.duration);
        }
        window.release()?;
        bench.held.synchronize()?;
        Ok((was_held && !window.was_suspended()).then_some((slowest, queued)))
    })?;

    let waits = decision.as_ref().is_some_and(|decision| decision.waits);
    let mut seen =
        waited(&decision, if waits { "The next" } else { "The slowest" }, "the latch was released");
    if let Some(decision) = decision {
        seen.evidence.insert_str(
            0,
            &format!("The held stream took {} launches. ", units::count(decision.noted)),
        );
        seen = seen.figure(if waits { "depth" } else { "in_flight" }, decision.noted as f64);
    }
    Ok(seen)
}
