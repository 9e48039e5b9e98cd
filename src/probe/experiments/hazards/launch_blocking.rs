//! CUDA_LAUNCH_BLOCKING=1 hangs a kernel that waits for the host.

use super::{Arm, Hazard, Outcome, Use, waited};
use crate::cuda::Stream;
use crate::probe::environment::LAUNCH_BLOCKING;
use crate::probe::experiments::calls::Stage;
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "launch-blocking",
    trigger: "CUDA_LAUNCH_BLOCKING=1",
    symptom: "A program hangs in a launch, but only while it is being debugged.",
    mechanism: "The variable makes each launch wait for its kernel. If the kernel waits for something that the same thread does next, neither ends.",
    cure: "Unset CUDA_LAUNCH_BLOCKING.",
    uses: &[Use::Latch, Use::Variable(Arm::Trigger, LAUNCH_BLOCKING, "1")],
    run,
};

fn run(rig: &'static Rig, _: Arm) -> Outcome {
    let decision = Stage::new(rig, Stream::non_blocking()?)?.launch_waits()?;
    Ok(waited(&decision, "The launch of a latch", "another thread released it"))
}
