//! A limit on how often something is done.

use std::time::Duration;

use crate::abi::clock;

/// One use is earned in each period, and some can be saved up.
pub struct Ration {
    period_ns: u64,
    most_saved: u64,
    /// When all the uses so far will have been earned.
    next_ns: u64,
}

impl Ration {
    pub fn new(period: Duration, most_saved: u64) -> Self {
        Self { period_ns: clock::nanos(period), most_saved, next_ns: 0 }
    }

    /// Takes one use, if there is one left.
    pub fn take(&mut self, now_ns: u64) -> bool {
        let is_left = now_ns + self.period_ns * self.most_saved > self.next_ns;
        if is_left {
            self.next_ns = self.next_ns.max(now_ns) + self.period_ns;
        }
        is_left
    }
}
