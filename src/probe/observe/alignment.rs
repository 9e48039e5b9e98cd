//! Placing the device's timestamps on the host's clock.
//!
//! A kernel starts after its launch begins and ends before its wait does, so every round bounds
//! the offset between the clocks from both sides. The tightest recent bounds are kept.

use crate::probe::record::Sample;
use crate::report::model::RoundParts;

/// The clocks are assumed to drift apart by at most one part in this many.
const DRIFT: u64 = 5000;
/// A kernel's last store is assumed to reach the host within this time.
const STORE_LATENCY_NS: u64 = 10_000;

#[derive(Default)]
pub struct Alignment(Option<Bounds>);

/// On the device's clock minus the host's.
#[derive(Clone, Copy)]
struct Bounds {
    least: i128,
    most: i128,
    /// The host's time up to which drift has been allowed for.
    at_ns: u64,
}

impl Alignment {
    #[inline]
    pub fn learn(&mut self, sample: &Sample) {
        let offset = |device_ns: u64, host_ns: u64| i128::from(device_ns) - i128::from(host_ns);
        let slack = i128::from(sample.ended_ns.saturating_sub(sample.began_ns) / DRIFT);
        let least = offset(sample.gpu_ended_ns, sample.ended_ns) - slack;
        let seen_late =
            offset(sample.gpu_ended_ns.saturating_add(STORE_LATENCY_NS), sample.unseen_ns);
        let most = offset(sample.gpu_began_ns, sample.began_ns).min(seen_late) + slack;
        let own = Bounds { least: least.min(most), most: most.max(least), at_ns: sample.ended_ns };

        let narrowed = self.0.map(|known| {
            let drift = sample.ended_ns.saturating_sub(known.at_ns) / DRIFT;
            Bounds {
                least: own.least.max(known.least - i128::from(drift)),
                most: own.most.min(known.most + i128::from(drift)),
                at_ns: known.at_ns + drift * DRIFT,
            }
        });
        // Bounds that contradict the round mean that a clock has jumped.
        self.0 = Some(narrowed.filter(|bounds| bounds.least <= bounds.most).unwrap_or(own));
    }

    /// Splits a round that has just been learned from.
    pub fn split(&self, sample: &Sample) -> RoundParts {
        let Some(Bounds { least, most, .. }) = self.0 else { return RoundParts::default() };
        let wait_began_ns = i128::from(sample.ended_ns) - i128::from(sample.wait_ns);
        let into_wait = |device_ns: u64| {
            (i128::from(device_ns) - least.midpoint(most) - wait_began_ns)
                .clamp(0, sample.wait_ns.into())
        };
        let started = into_wait(sample.gpu_began_ns);
        let ended = into_wait(sample.gpu_ended_ns).max(started);
        let ms = |ns: i128| ns as f64 / 1e6;
        RoundParts {
            launch_ms: ms(sample.launch_ns.into()),
            queued_ms: ms(started),
            running_ms: ms(ended - started),
            wakeup_ms: ms(i128::from(sample.wait_ns) - ended),
            clock_error_ms: ms((most - least) / 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A round with the given microseconds in each part, on a device whose clock gains 100 ppm.
    fn round(began_us: u64, [launch, queued, running, wakeup]: [u64; 4]) -> Sample {
        let device = |us: u64| 1_700_000_000_000_000_000 + us * 1000 + us / 10;
        let started = began_us + launch + queued;
        Sample {
            began_ns: began_us * 1000,
            launch_ns: launch * 1000,
            wait_ns: (queued + running + wakeup) * 1000,
            ended_ns: (started + running + wakeup) * 1000,
            gpu_began_ns: device(started),
            gpu_ended_ns: device(started + running),
            ..Sample::default()
        }
    }

    fn split_last(rounds: impl IntoIterator<Item = Sample>) -> RoundParts {
        let mut alignment = Alignment::default();
        let last = rounds.into_iter().inspect(|sample| alignment.learn(sample)).last().unwrap();
        alignment.split(&last)
    }

    #[test]
    fn a_slow_round_is_split_within_the_stated_error_despite_drift() {
        let quick = (1..100_000).map(|n| round(n * 10, [3, 3, 0, 3]));
        let parts = split_last(quick.chain([round(1_000_000, [3, 2000, 500, 4000])]));
        assert!(parts.clock_error_ms < 0.01, "{parts:?}");
        assert!(
            (parts.queued_ms - 2.0).abs() <= parts.clock_error_ms
                && (parts.wakeup_ms - 4.0).abs() <= parts.clock_error_ms
        );
    }

    #[test]
    fn where_no_kernel_starts_promptly_only_a_watched_round_aligns_the_clocks() {
        let shared = |n: u64| round(n * 2500, [3, 2400, 0, 3]);
        assert!(split_last((1..10).map(shared)).clock_error_ms > 1.0);
        let watched = Sample { unseen_ns: shared(1).ended_ns - 2000, ..shared(1) };
        assert!(split_last([watched].into_iter().chain((2..10).map(shared))).clock_error_ms < 0.02);
    }

    #[test]
    fn a_jump_of_the_devices_clock_is_forgotten() {
        let jumped = |sample: Sample| Sample {
            gpu_began_ns: sample.gpu_began_ns - 5_000_000,
            gpu_ended_ns: sample.gpu_ended_ns - 5_000_000,
            ..sample
        };
        let parts = split_last([
            round(10, [3, 3, 0, 3]),
            jumped(round(20, [3, 3, 0, 3])),
            jumped(round(30, [3, 2000, 0, 3])),
        ]);
        assert!((parts.queued_ms - 2.0).abs() < 0.01, "{parts:?}");
    }
}
