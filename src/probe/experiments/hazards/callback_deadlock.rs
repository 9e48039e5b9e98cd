//! A callback needs a lock that another thread holds across a free.

use std::sync::Mutex;

use super::gate::{Gate, share};
use super::{Arm, Hazard, Outcome, Use, waited};
use crate::cuda::{DeviceMemory, Stream};
use crate::probe::experiments::decide::decide;
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "callback-deadlock",
    trigger: "a callback needs a lock held across a free",
    symptom: "The program freezes inside a free, and Ctrl-C does nothing.",
    mechanism: "A free waits for all work in the context, callbacks included. If its caller holds a lock that a callback needs, such as Python's interpreter lock, each waits for the other.",
    cure: "Release the lock around the call.",
    uses: &[Use::Free],
    run,
};

fn run(_: &'static Rig, arm: Arm) -> Outcome {
    let stream = Stream::non_blocking()?;
    let decision = decide(|hold| {
        let memory = DeviceMemory::allocate(1 << 20)?;
        let (gate, lock) = (share(Gate::default()), share(Mutex::new(())));

        let mut guard = Some(lock.lock());
        stream.launch_host_function(share(|| gate.block_until(|| lock.try_lock().is_ok())))?;
        gate.await_arrival(stream)?;
        guard.take_if(|_| arm == Arm::Cure);
        let timing = gate.time(hold, || memory.free())?;
        drop(guard);

        stream.synchronize()?;
        Ok(Some((timing, ())))
    })?;
    Ok(waited(&decision, "cuMemFree", "the callback gave up on the lock"))
}
