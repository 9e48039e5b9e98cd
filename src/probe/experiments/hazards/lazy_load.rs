//! A kernel's first launch waits for a running one.

use super::{Arm, Hazard, Outcome, Use, waited_for_latch};
use crate::cuda::Stream;
use crate::probe::experiments::calls::{Stage, Trial};
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "lazy-load",
    trigger: "a kernel's first launch while another runs",
    symptom: "A launch blocks the first time only, along with other threads' launches. Two kernels that wait for each other deadlock.",
    mechanism: "The driver loads a kernel at its first launch, and loading waits for the kernels that are running.",
    cure: "Launch each kernel once beforehand, or load at start-up with CUDA_MODULE_LOADING=EAGER.",
    uses: &[Use::Latch],
    run,
};

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let behaviour = Stage::new(rig, Stream::non_blocking()?)?.measure(|bench| {
        let launch = bench.lazy_launcher()?;
        if arm == Arm::Cure {
            launch().and_then(|()| bench.other.synchronize())?;
        }
        Trial::of(launch)
    })?;
    Ok(waited_for_latch(
        &behaviour,
        if arm == Arm::Trigger { "The first launch" } else { "The second launch" },
    ))
}
