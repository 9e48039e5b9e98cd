//! A distribution of durations.

use hdrhistogram::Histogram;

use crate::report::model::{Bucket, Latency};

/// Ten bounds a decade, evenly spaced on a log axis, in hundredths of the decade's start.
const BOUNDS: [u64; 10] = [100, 125, 160, 200, 250, 320, 400, 500, 630, 800];
/// A day. Anything longer is counted as that, except in the exact figures.
const LONGEST_NS: u64 = 86_400_000_000_000;

pub struct Timings {
    histogram: Histogram<u64>,
    min_ns: u64,
    max_ns: u64,
    total_ns: u128,
}

impl Default for Timings {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(LONGEST_NS, 3).expect("the bounds are valid");
        Self { histogram, min_ns: u64::MAX, max_ns: 0, total_ns: 0 }
    }
}

impl Timings {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        self.histogram.saturating_record(ns);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
        self.total_ns += u128::from(ns);
    }

    pub fn latency(&self) -> Option<Latency> {
        let us = |ns: u64| ns.clamp(self.min_ns, self.max_ns) as f64 / 1e3;
        let at = |quantile| us(self.histogram.value_at_quantile(quantile));
        let mean_ns = self.total_ns.checked_div(self.histogram.len().into())?;
        Some(Latency {
            min_us: us(self.min_ns),
            mean_us: us(mean_ns as u64),
            p50_us: at(0.5),
            p99_us: at(0.99),
            p99_9_us: at(0.999),
            p99_99_us: at(0.9999),
            max_us: us(self.max_ns),
        })
    }

    pub fn buckets(&self) -> Vec<Bucket> {
        let mut bounds =
            (0..13).flat_map(|decade| BOUNDS.map(|bound| bound * 10u64.pow(decade))).peekable();
        let mut buckets: Vec<Bucket> = Vec::new();
        for bin in self.histogram.iter_recorded() {
            let ns = self.histogram.lowest_equivalent(bin.value_iterated_to());
            while bounds.next_if(|&bound| bound < ns).is_some() {}
            let le_us = *bounds.peek().expect("the bounds reach past a day") as f64 / 1e3;
            match buckets.last_mut().filter(|last| last.le_us == le_us) {
                Some(last) => last.count += bin.count_at_value(),
                None => buckets.push(Bucket { le_us, count: bin.count_at_value() }),
            }
        }
        buckets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_and_buckets_describe_the_timings() {
        let mut timings = Timings::default();
        assert!(timings.latency().is_none());
        (0..9_990).for_each(|_| timings.add(9_000));
        (0..9).for_each(|_| timings.add(2_000_000));
        timings.add(123_456_789);

        let latency = timings.latency().unwrap();
        assert_eq!((latency.min_us, latency.max_us), (9.0, 123_456.789));
        assert!((latency.p99_us - 9.0).abs() < 0.01 && (latency.p99_99_us - 2000.0).abs() < 2.0);
        let buckets: Vec<_> = timings.buckets().iter().map(|b| (b.le_us, b.count)).collect();
        assert_eq!(buckets, [(10.0, 9_990), (2000.0, 9), (125_000.0, 1)]);
    }
}
