//! The clock of the record, which all processes on a machine share.

use std::time::Duration;

const CLOCK_MONOTONIC: i32 = 1;

unsafe extern "C" {
    safe fn clock_gettime(clock: i32, seconds_and_nanos: &mut [i64; 2]) -> i32;
}

/// Monotonic nanoseconds, read without a system call where the kernel allows.
#[inline]
pub fn now_ns() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// The time from one reading to another, or zero if they are out of order.
pub fn between(earlier_ns: u64, later_ns: u64) -> Duration {
    Duration::from_nanos(later_ns.saturating_sub(earlier_ns))
}

/// A duration in the clock's unit.
#[inline]
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The processor's time-stamp counter, which is quicker to read than the clock. Zero if it has none.
#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}
