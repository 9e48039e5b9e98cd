//! The event contract, and the host calls of the latch window.

use super::{Block, heading};
use crate::report::model::{LatchRun, Report, name_of};
use crate::units;

pub fn blocks(report: &Report, run: &LatchRun) -> Vec<Block> {
    let checks = run.contract.iter().map(|check| {
        [
            check.question.clone(),
            check.expected.clone(),
            check.observed.clone(),
            name_of(check.status),
        ]
    });
    let calls = run.host_calls.iter().map(|call| {
        let mean = units::micros(call.total_us / call.count.max(1) as f64);
        [
            call.step.clone(),
            call.call.clone(),
            units::count(call.count),
            mean,
            units::micros(call.max_us),
        ]
    });
    let mut blocks = vec![
        heading(report, &run.device, "Event contract"),
        Block::table(["query", "expected", "observed", "result"], checks),
        heading(report, &run.device, "Host blocking time"),
        Block::table(["step", "call", ">times", ">mean", ">max"], calls),
    ];
    if let (Some(start), Some(release)) = (&run.start_latency, &run.release_latency) {
        let (start, release) = (units::micros(start.p50_us), units::micros(release.p50_us));
        blocks.push(Block::Line(format!(
            "The latch took {start} to start and {release} to let go (medians)."
        )));
    }
    blocks
}
