//! An "async" copy blocks on pageable memory.

use super::{Arm, Hazard, Outcome, Use, waited_for_latch};
use crate::cuda::{DeviceMemory, HostMemory, Stream};
use crate::probe::experiments::calls::{Stage, Trial};
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "pageable-copy",
    trigger: "an async copy of pageable memory",
    symptom: "cudaMemcpyAsync blocks the host, and copies do not overlap with kernels.",
    mechanism: "The GPU cannot reach pageable memory, so the calling thread copies it through a staging buffer. For a download, or a large upload, it must first wait for the stream.",
    cure: "Pin the host memory, with cuMemAllocHost or cuMemHostRegister.",
    uses: &[Use::Latch],
    run,
};

const BYTES: usize = 4096;

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let (held, device) = (Stream::non_blocking()?, DeviceMemory::allocate(BYTES)?);
    let (host, subject) = match arm {
        Arm::Trigger => (HostMemory::pageable(BYTES), "cuMemcpyDtoHAsync to pageable memory"),
        Arm::Cure => (HostMemory::pinned(BYTES)?, "cuMemcpyDtoHAsync to pinned memory"),
    };
    let behaviour =
        Stage::new(rig, held)?.measure(|_| Trial::of(move || device.download_async(host, held)))?;
    Ok(waited_for_latch(&behaviour, subject))
}
