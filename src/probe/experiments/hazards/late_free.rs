//! Pinned memory is freed after its context is gone.

use super::{Arm, Hazard, Outcome};
use crate::abi::Code;
use crate::cuda::HostMemory;
use crate::probe::worker::Rig;
use crate::report::model::Observation;

pub const HAZARD: Hazard = Hazard {
    name: "late-free",
    trigger: "a pinned free after its context is gone",
    symptom: "After a clean run, cudaFreeHost returns \"invalid argument\" and the program aborts.",
    mechanism: "Destroying or resetting a context frees its pinned memory. A destructor that runs later, such as a static one, frees it again. A double free gives the same code.",
    cure: "Free before the teardown, or leave the memory to it.",
    uses: &[],
    run,
};

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let context = rig.device.create_context()?;
    let memory = HostMemory::pinned(1 << 20)?;
    let (freed, when) = match arm {
        Arm::Trigger => (context.destroy().map(|()| memory.free())?, "after"),
        Arm::Cure => (memory.free(), "before"),
    };
    if arm == Arm::Cure {
        context.destroy()?;
    }
    let code = Code::of(&freed);
    Ok(Observation::new(freed.is_err(), format!("cuMemFreeHost {when} cuCtxDestroy gave {code}."))
        .figure("code", code.0.into()))
}
