//! A free inside a latch window spoils a test of the elapsed-time query.

use super::{Arm, Hazard, Outcome, Use, waited};
use crate::abi::Code;
use crate::cuda::{DeviceMemory, Event, Stream};
use crate::probe::experiments::decide::decide;
use crate::probe::experiments::hold::{Latch, Patience};
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "finalizer-free",
    trigger: "a free while a kernel waits for the host",
    symptom: "A test that holds a stream stalls for the latch's whole timeout, and an elapsed-time query that should fail then succeeds.",
    mechanism: "A garbage collector runs a finalizer that frees device memory. A free waits for all work in the context, the latch included, so the events are complete by the time they are queried.",
    cure: "Free after the release (collect first, and keep the collector off meanwhile), or free in stream order with cuMemFreeAsync.",
    uses: &[Use::Latch, Use::Free, Use::FreeInStream],
    run,
};

const BYTES: usize = 1 << 20;

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let (held, other) = (Stream::non_blocking()?, Stream::non_blocking()?);
    let (start, end) = (Event::timed()?, Event::timed()?);
    let mut latch = Latch::new(rig, held)?;

    let decision = decide(|hold| {
        let (plain, ordered) =
            (DeviceMemory::allocate(BYTES)?, DeviceMemory::allocate_async(BYTES, other)?);
        start.record(held)?;
        let window = latch.hold(held, Patience::of(hold))?;
        window.time(|| end.record(held)).0?;
        let was_held = window.is_held();
        let (freed, timing) = window
            .time(|| if arm == Arm::Trigger { plain.free() } else { ordered.free_async(other) });
        freed?;
        let answer = Code::of(&window.time(|| start.elapsed_ms(end)).0);
        window.release()?;
        if arm == Arm::Trigger {
            ordered.free_async(other)?
        } else {
            plain.free()?
        }
        Ok((was_held && !window.was_suspended()).then_some((timing, answer)))
    })?;

    let free = if arm == Arm::Trigger { "cuMemFree" } else { "cuMemFreeAsync" };
    let mut seen = waited(&decision, free, "the latch let go");
    if let Some(decision) = decision {
        seen.evidence += &format!(" The elapsed query then gave {}.", decision.noted);
    }
    Ok(seen)
}
