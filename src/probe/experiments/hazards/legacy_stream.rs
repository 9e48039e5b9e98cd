//! The default stream waits for a blocking stream.

use super::{Arm, Hazard, Outcome, Use, waited_for_latch};
use crate::cuda::Stream;
use crate::probe::experiments::calls::{Stage, Trial};
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "legacy-stream",
    trigger: "the default stream beside a blocking one",
    symptom: "A short kernel or copy on the default stream waits for unrelated work.",
    mechanism: "Work on the default stream waits for every stream made with default flags, and they wait for it.",
    cure: "Create streams with CU_STREAM_NON_BLOCKING (cudaStreamNonBlocking).",
    uses: &[Use::Latch],
    run,
};

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let (held, kind) = match arm {
        Arm::Trigger => (Stream::blocking()?, "blocking"),
        Arm::Cure => (Stream::non_blocking()?, "non-blocking"),
    };
    let behaviour = Stage::new(rig, held)?.measure(|bench| {
        let launch = bench.launcher(rig.kernels, Stream::LEGACY);
        Trial::of(move || launch().and_then(|()| Stream::LEGACY.synchronize()))
    })?;
    Ok(waited_for_latch(
        &behaviour,
        &format!("Beside a held {kind} stream, a wait for the default stream"),
    ))
}
