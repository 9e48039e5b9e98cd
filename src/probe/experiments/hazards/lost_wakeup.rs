//! A waiter sleeps on a notification that never comes.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::gate::share;
use super::{Arm, Hazard, Outcome};
use crate::abi::Code;
use crate::cuda::{Awaited, Slot};
use crate::cuda::{Mapped, Stream};
use crate::probe::worker::Rig;
use crate::report::model::Observation;
use crate::units;

pub const HAZARD: Hazard = Hazard {
    name: "lost-wakeup",
    trigger: "a callback's notification is dropped",
    symptom: "A loop of work and wait hangs after many rounds, with the GPU idle.",
    mechanism: "The waiter sleeps until a host function wakes it, and nothing else ever does. One lost notification is then enough. Here gpu-streamdiag drops the notification itself: the driver is not at fault.",
    cure: "Wake on a timer too, and query the stream again.",
    uses: &[],
    run,
};

/// How long the waiter that has no timer is left asleep.
const PATIENCE: Duration = Duration::from_millis(200);
const TIMER: Duration = Duration::from_millis(10);
/// The timer's last chance.
const MOST_TICKS: u32 = 500;

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let stream = Stream::non_blocking()?;
    let (_notify, notified) = mpsc::channel();
    rig.kernels.stamp(stream, Mapped::new()?, 0, 2 * TIMER)?;
    stream.launch_host_function(share(|| ()))?;

    let mut seen = sleep_on(rig, &notified, stream, arm);
    if arm == Arm::Trigger {
        seen.evidence += " The notification was dropped by gpu-streamdiag, not by the driver.";
    }
    Ok(seen)
}

/// Sleeps until a host function on `stream` notifies, and with the cure also asks on a timer.
pub fn sleep_on(rig: &Rig, notified: &Receiver<()>, stream: Stream, arm: Arm) -> Observation {
    let woken = || Observation::new(false, "The host function woke the waiter.");
    rig.record.header().allow(TIMER * MOST_TICKS);
    if arm == Arm::Trigger {
        // The sleep is only counted from the moment at which the wake-up is due.
        let state = Code::of(&stream.synchronize());
        let evidence = format!(
            "The waiter was still asleep {} after its stream had ended with {state}.",
            units::duration(PATIENCE)
        );
        return notified
            .recv_timeout(PATIENCE)
            .map_or_else(|_| Observation::new(true, evidence), |()| woken());
    }
    let mut ticks = 1..=MOST_TICKS;
    let ended = Slot::in_wait(Awaited::HostFunction, || {
        ticks.find_map(|tick| match (notified.recv_timeout(TIMER), Code::of(&stream.query())) {
            (Ok(()), _) => Some(woken()),
            (Err(_), Code::NOT_READY) => None,
            (Err(_), state) => Some(Observation::new(
                false,
                format!(
                    "Query {tick} on a {} timer gave {state}, and ended the wait.",
                    units::duration(TIMER)
                ),
            )),
        })
    });
    ended.unwrap_or_else(|| {
        Observation::new(true, format!("{MOST_TICKS} queries all gave NOT_READY."))
    })
}
