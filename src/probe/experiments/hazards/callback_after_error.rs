//! A host function that is queued behind a faulting kernel never runs.

use std::sync::mpsc;
use std::time::Duration;

use super::gate::share;
use super::{Arm, Hazard, Outcome, Use, lost_wakeup};
use crate::cuda::Stream;
use crate::probe::experiments::hold::{Latch, Patience};
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "callback-after-error",
    trigger: "a kernel traps before a host function",
    symptom: "A program hangs with no error message, although a kernel has failed.",
    mechanism: "After a device error the driver skips the functions queued with cuLaunchHostFunc. A thread that sleeps until one wakes it makes no call that could return the error.",
    cure: "Wake on a timer too, and query the stream again.",
    uses: &[Use::Latch, Use::DeviceFault],
    run,
};

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let stream = Stream::non_blocking()?;
    let (notify, notified) = mpsc::channel();
    let mut latch = Latch::new(rig, stream)?;

    // The latch keeps the fault back until the host function is in the queue.
    let window = latch.hold(stream, Patience::of(Duration::from_millis(500)))?;
    window.time(|| rig.kernels.fault(stream)).0?;
    window.time(|| stream.launch_host_function(share(move || _ = notify.send(())))).0?;
    drop(window);

    Ok(lost_wakeup::sleep_on(rig, &notified, stream, arm))
}
