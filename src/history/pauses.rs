//! The time for which a process was suspended, which is neither a stall nor a hang.

use std::collections::VecDeque;
use std::time::Duration;

use crate::abi::clock;

const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub struct Pauses(VecDeque<(u64, u64)>);

impl Pauses {
    pub fn add(&mut self, from_ns: u64, to_ns: u64) {
        match self.0.back_mut() {
            Some(last) if from_ns <= last.1 => last.1 = to_ns,
            _ => self.0.push_back((from_ns, to_ns)),
        }
        if self.0.len() > MOST_KEPT {
            self.0.pop_front();
        }
    }

    /// How long the process could run between two times.
    pub fn awake(&self, from_ns: u64, to_ns: u64) -> Duration {
        let since = self.0.iter().rev().take_while(|pause| pause.1 > from_ns);
        let paused = since.map(|pause| clock::between(pause.0.max(from_ns), pause.1.min(to_ns)));
        clock::between(from_ns, to_ns).saturating_sub(paused.sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_overlap_is_taken_off() {
        let mut pauses = Pauses::default();
        [(10, 20), (20, 30), (50, 60)].into_iter().for_each(|(from, to)| pauses.add(from, to));
        let awake =
            [(0, 100), (15, 55), (12, 28), (30, 50)].map(|(a, b)| pauses.awake(a, b).as_nanos());
        assert_eq!(awake, [70, 20, 0, 20]);
    }
}
