//! One stream's slow callback delays another's.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::gate::{Gate, share};
use super::{Arm, Hazard, Outcome, waited};
use crate::cuda::Stream;
use crate::probe::experiments::decide::decide;
use crate::probe::worker::Rig;

pub const HAZARD: Hazard = Hazard {
    name: "callback-convoy",
    trigger: "a slow callback on another stream",
    symptom: "Independent streams slow each other down, or stop together, although the GPU is idle.",
    mechanism: "The driver runs the host functions of all streams on one thread, one after the other.",
    cure: "Keep callbacks short: hand the work to a thread of your own.",
    uses: &[],
    run,
};

fn run(_: &'static Rig, arm: Arm) -> Outcome {
    let (slow, quick) = (Stream::non_blocking()?, Stream::non_blocking()?);
    let decision = decide(|hold| {
        let (gate, finished) = (share(Gate::default()), share(AtomicBool::new(false)));
        let work = || gate.block_until(|| finished.load(SeqCst));
        slow.launch_host_function(share(move || {
            if arm == Arm::Trigger { work() } else { drop(thread::spawn(work)) }
        }))?;
        gate.await_arrival(slow)?;

        let timing = gate
            .time(hold, || quick.launch_host_function(&|| ()).and_then(|()| quick.synchronize()))?;
        finished.store(true, SeqCst);
        slow.synchronize()?;
        Ok(Some((timing, ())))
    })?;
    Ok(waited(&decision, "A wait for another stream's callback", "the slow one ended"))
}
