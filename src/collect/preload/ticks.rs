//! How fast the processor's counter runs, which lets the shim read it in place of the clock.

use std::fs;

use crate::abi::clock;

const BASELINE_NS: u64 = 100_000_000;
/// A reading that took longer than this was interrupted.
const LONGEST_READING_NS: u64 = 5_000;

pub struct Calibration {
    /// The kernel keeps time by the counter only if it is steady, and the same on each processor.
    is_trusted: bool,
    last: Option<(u64, u64)>,
}

impl Calibration {
    pub fn new() -> Self {
        let source = fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        Self { is_trusted: source.is_ok_and(|name| name == b"tsc\n"), last: None }
    }

    /// The nanoseconds in 2^32 ticks, whenever there is a new measurement. Zero is none.
    pub fn scale(&mut self) -> Option<u64> {
        let (ns, ticks) = self.is_trusted.then(|| (clock::now_ns(), clock::ticks()))?;
        let is_early = self.last.is_some_and(|last| ns - last.0 < BASELINE_NS);
        if is_early || clock::now_ns() - ns > LONGEST_READING_NS {
            return None;
        }
        let (last_ns, last_ticks) = self.last.replace((ns, ticks))?;
        let ns_per_tick = (ns - last_ns) as f64 / ticks.wrapping_sub(last_ticks) as f64;
        // Anything else means that the machine slept, or was moved.
        Some(if (0.1..2.0).contains(&ns_per_tick) {
            (ns_per_tick * 2f64.powi(32)) as u64
        } else {
            0
        })
    }
}
