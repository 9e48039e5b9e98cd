//! A process's life as a list of intervals: seconds at its recent end, and ever longer ones before.

use crate::evidence::Interval;

const SHORTEST_NS: u64 = 1_000_000_000;
/// Of more intervals of one length than this, the oldest two are joined.
const MOST_OF_A_LENGTH: usize = 16;

#[derive(Default)]
pub struct Intervals {
    /// Oldest first, each with how often it has been joined.
    closed: Vec<(u32, Interval)>,
    open: Option<Interval>,
}

fn joined(first: Interval, second: Interval) -> Interval {
    Interval {
        began_ns: first.began_ns,
        ended_ns: second.ended_ns,
        operations: first.operations + second.operations,
        in_driver_ns: first.in_driver_ns + second.in_driver_ns,
        longest_wait_ns: first.longest_wait_ns.max(second.longest_wait_ns),
    }
}

impl Intervals {
    /// Takes the time between two samples.
    pub fn add(&mut self, step: Interval) {
        self.open = Some(self.open.map_or(step, |open| joined(open, step)));
        let Some(full) = self.open.take_if(|open| open.ended_ns - open.began_ns >= SHORTEST_NS)
        else {
            return;
        };
        self.closed.push((0, full));
        for level in 0.. {
            let first = self.closed.partition_point(|&(own, _)| own > level);
            let end = self.closed.partition_point(|&(own, _)| own >= level);
            if end - first <= MOST_OF_A_LENGTH {
                return;
            }
            let (_, second) = self.closed.remove(first + 1);
            self.closed[first] = (level + 1, joined(self.closed[first].1, second));
        }
    }

    pub fn all(&self) -> Vec<Interval> {
        self.closed.iter().map(|&(_, interval)| interval).chain(self.open).collect()
    }
}
