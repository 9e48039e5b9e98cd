//! Independent streams do not overlap.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::{Arm, Hazard, Outcome, Use};
use crate::cuda::{self, LatchCell, Mapped, Stream};
use crate::probe::environment::MAX_CONNECTIONS;
use crate::probe::worker::Rig;
use crate::report::model::Observation;

pub const HAZARD: Hazard = Hazard {
    name: "connection-limit",
    trigger: "more busy streams than connections",
    symptom: "Kernels on independent streams run one after another, or deadlock if one waits for another.",
    mechanism: "Streams share a few hardware queues, 8 by default. A kernel that waits at the head of one holds up the other streams in that queue. Training frameworks often lower the number to 1.",
    cure: "Raise CUDA_DEVICE_MAX_CONNECTIONS, to 32 at most, or use fewer streams.",
    uses: &[Use::Latch, Use::Variable(Arm::Cure, MAX_CONNECTIONS, "32")],
    run,
};

/// Twice the default number of connections, and no more than the smallest GPUs run at once.
const STREAMS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
const PACE: Duration = Duration::from_millis(5);
/// The count stands once it has not grown for this many looks.
const SETTLED: u32 = 60;

fn run(rig: &'static Rig, _: Arm) -> Outcome {
    let lanes: Vec<(Stream, Mapped<LatchCell>)> = (0..STREAMS)
        .map(|_| Ok((Stream::non_blocking()?, Mapped::new()?)))
        .collect::<cuda::Result<_>>()?;
    let idle_cell = Mapped::new()?;
    let follower = |stream| rig.kernels.latch(stream, idle_cell, 0, Duration::ZERO);
    follower(lanes[0].0).and_then(|()| lanes[0].0.synchronize())?;
    rig.record.header().allow(TIMEOUT);

    for &(stream, cell) in &lanes {
        rig.kernels.latch(stream, cell, 1, TIMEOUT.min(rig.kernel_limit))?;
        follower(stream)?;
    }
    let is_running =
        |cell: &LatchCell| cell.started.load(SeqCst) == 1 && cell.ended.load(SeqCst) == 0;
    let (mut most, mut unchanged) = (0, 0);
    while most < STREAMS && unchanged < SETTLED {
        thread::sleep(PACE);
        // The queries submit the launches where the driver batches them.
        lanes.iter().try_for_each(|(stream, _)| stream.is_idle().map(drop))?;
        let running = lanes.iter().filter(|(_, cell)| is_running(cell.host)).count();
        (most, unchanged) = if running > most { (running, 0) } else { (most, unchanged + 1) };
    }
    lanes.iter().for_each(|(_, cell)| cell.host.release.store(1, SeqCst));
    cuda::Context::synchronize()?;

    if most == 0 {
        return Ok(Observation::unclear());
    }
    let evidence = format!("Of {STREAMS} streams with two kernels each, {most} ran at once.");
    Ok(Observation::new(most < STREAMS, evidence)
        .figure("streams", STREAMS as f64)
        .figure("overlapping", most as f64))
}
