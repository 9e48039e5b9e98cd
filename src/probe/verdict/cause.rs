//! Why a round was slow: first what the round itself shows, then what the whole run adds.

use crate::report::model::{HostEvidence, RoundCause, RoundParts};
use crate::units;

/// A part explains a delay if it makes up this share of it.
const MOST: f64 = 0.6;
/// Below this share, a part is ruled out.
const LITTLE: f64 = 0.2;

/// Where one round lost its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symptom {
    OffCpu,
    Throttled,
    InLaunch,
    LateStart,
    LongKernel,
    LateNews,
    Mixed,
}

/// The time that a healthy round may spend on the GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected {
    pub work_ms: f64,
    /// Behind the run's own other rounds.
    pub queued_ms: f64,
}

/// What the run as a whole shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// Kernels were kept from starting again and again, and not by the run's own.
    pub contended: bool,
    /// NVML saw another process on the GPU, which may have been idle.
    pub others: bool,
    /// A launch includes its kernel's whole course.
    pub launches_block: bool,
}

pub fn symptom(parts: &RoundParts, host: Option<&HostEvidence>, expected: Expected) -> Symptom {
    let queued = (parts.queued_ms - expected.queued_ms).max(0.0);
    let overrun = (parts.running_ms - expected.work_ms).max(0.0);
    let (on_gpu, on_host) = (queued + overrun, parts.launch_ms + parts.wakeup_ms);
    let excess = on_gpu + on_host;
    // Misaligned clocks can move time only between the queue and the wake-up.
    let error = parts.clock_error_ms.min(parts.queued_ms + parts.wakeup_ms);
    let explains = |part: f64| part >= MOST * excess;

    if explains(overrun) {
        return Symptom::LongKernel;
    }
    if explains(overrun + (queued - error).max(0.0)) {
        return Symptom::LateStart;
    }
    let late_news = (parts.wakeup_ms - error).max(0.0);
    // A page that comes from disk stops a thread in ways that look like any of the rest.
    let Some(host) =
        host.filter(|host| host.major_faults == 0 && explains(parts.launch_ms + late_news))
    else {
        return Symptom::Mixed;
    };
    if explains(host.throttled_ms) {
        Symptom::Throttled
    } else if host.throttled_ms >= LITTLE * excess {
        Symptom::Mixed
    } else if explains(host.off_cpu_ms) {
        Symptom::OffCpu
    } else if host.off_cpu_ms >= LITTLE * excess {
        Symptom::Mixed
    } else if explains(parts.launch_ms) {
        Symptom::InLaunch
    } else if explains(late_news) {
        Symptom::LateNews
    } else {
        Symptom::Mixed
    }
}

pub fn cause(symptom: Symptom, run: Circumstances) -> RoundCause {
    match symptom {
        Symptom::OffCpu => RoundCause::HostDescheduled,
        Symptom::Throttled => RoundCause::CpuThrottled,
        Symptom::InLaunch if !run.launches_block => RoundCause::DriverCall,
        Symptom::LateStart if run.contended || run.others => RoundCause::GpuShared,
        // Another process's turn can also begin within a kernel, or just after it.
        Symptom::LongKernel if run.contended => RoundCause::GpuShared,
        Symptom::LongKernel if !run.others => RoundCause::GpuSlow,
        Symptom::LateNews if !run.contended => RoundCause::LateWakeup,
        _ => RoundCause::Unknown,
    }
}

/// The evidence for a stall's cause, to follow "it took 8 ms, and".
pub fn evidence(cause: RoundCause, parts: &RoundParts, host: Option<&HostEvidence>) -> String {
    let ms = units::millis;
    match (cause, host) {
        (RoundCause::HostDescheduled, Some(host)) => {
            format!("its thread was off the CPU for {}", ms(host.off_cpu_ms))
        }
        (RoundCause::CpuThrottled, Some(host)) => {
            format!("its cgroup was throttled for {}", ms(host.throttled_ms))
        }
        (RoundCause::GpuShared, _) => format!(
            "the GPU took {} to start and finish its kernel",
            ms(parts.queued_ms + parts.running_ms)
        ),
        (RoundCause::GpuSlow, _) => format!("its kernel ran for {}", ms(parts.running_ms)),
        (RoundCause::DriverCall, _) => {
            format!(
                "{} went inside the launch, though the thread was not short of CPU",
                ms(parts.launch_ms)
            )
        }
        (RoundCause::LateWakeup, _) => {
            format!("the wait went on for {} after the kernel's end", ms(parts.wakeup_ms))
        }
        (_, Some(host)) if host.major_faults > 0 => {
            format!("{} came from disk", units::counted(host.major_faults.into(), "page"))
        }
        _ => "no one cause accounts for that".into(),
    }
}

pub fn remedy(cause: RoundCause) -> &'static str {
    match cause {
        RoundCause::HostDescheduled => {
            "Give the thread a core of its own (--cpu, taskset), or run less beside it."
        }
        RoundCause::CpuThrottled => {
            "Raise or remove the container's CPU limit, or use a wait that sleeps."
        }
        RoundCause::GpuShared => {
            "Find the other process with nvidia-smi, and give each job its own GPU or MIG instance."
        }
        RoundCause::GpuSlow => "Check the GPU's clocks, temperature and errors with nvidia-smi -q.",
        RoundCause::DriverCall => {
            "Look for tools that poll the driver, and for Xid messages in the kernel log (dmesg)."
        }
        RoundCause::LateWakeup => {
            "Leave a core free for the driver's threads, or poll for a while before sleeping."
        }
        RoundCause::Unknown => {
            "Run again for longer, or with a lower --threshold, to see more of them."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Circumstances =
        Circumstances { contended: false, others: false, launches_block: false };

    fn host(off_cpu_ms: f64, throttled_ms: f64) -> Option<HostEvidence> {
        Some(HostEvidence {
            off_cpu_ms,
            throttled_ms,
            preemptions: 0,
            major_faults: 0,
            minor_faults: 0,
        })
    }

    fn judge(
        [launch_ms, queued_ms, running_ms, wakeup_ms, clock_error_ms]: [f64; 5],
        host: Option<HostEvidence>,
        run: Circumstances,
    ) -> RoundCause {
        let parts = RoundParts { launch_ms, queued_ms, running_ms, wakeup_ms, clock_error_ms };
        cause(symptom(&parts, host.as_ref(), Expected::default()), run)
    }

    #[test]
    fn stalls_recorded_on_a_gpu_get_the_cause_that_was_planted() {
        #[derive(serde::Deserialize)]
        struct Recorded {
            disturbance: RoundCause,
            parts: RoundParts,
            host: Option<HostEvidence>,
        }
        let lines = include_str!("../../../tests/recorded/stalls.jsonl").lines();
        let stalls: Vec<Recorded> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(stalls.len(), 75);
        for run in stalls.chunk_by(|a, b| a.disturbance == b.disturbance) {
            let symptoms: Vec<_> = run
                .iter()
                .map(|stall| symptom(&stall.parts, stall.host.as_ref(), Expected::default()))
                .collect();
            let circumstances =
                Circumstances { contended: symptoms.contains(&Symptom::LateStart), ..QUIET };
            assert!(
                symptoms.iter().all(|&symptom| cause(symptom, circumstances) == run[0].disturbance),
                "{symptoms:?}"
            );
        }
    }

    #[test]
    fn time_lost_on_the_host_goes_to_the_scheduler_only_with_its_evidence() {
        let (in_launch, in_wait) = ([8.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 8.0, 0.0]);
        for parts in [in_launch, in_wait] {
            assert_eq!(judge(parts, host(7.9, 0.0), QUIET), RoundCause::HostDescheduled);
            assert_eq!(judge(parts, host(7.9, 7.9), QUIET), RoundCause::CpuThrottled);
            assert_eq!(judge(parts, host(3.0, 0.0), QUIET), RoundCause::Unknown);
            assert_eq!(judge(parts, None, QUIET), RoundCause::Unknown);
            let paged = host(7.9, 0.0).map(|host| HostEvidence { major_faults: 1, ..host });
            assert_eq!(judge(parts, paged, QUIET), RoundCause::Unknown);
        }
        assert_eq!(judge(in_launch, host(0.1, 0.0), QUIET), RoundCause::DriverCall);
        assert_eq!(judge(in_wait, host(0.1, 0.0), QUIET), RoundCause::LateWakeup);
        assert_eq!(
            judge(in_launch, host(0.1, 0.0), Circumstances { launches_block: true, ..QUIET }),
            RoundCause::Unknown
        );
    }

    #[test]
    fn a_late_start_is_not_the_hosts_fault_and_needs_a_neighbour() {
        let late = [0.0, 8.0, 0.0, 0.0, 0.0];
        assert_eq!(
            judge(late, host(7.9, 0.0), Circumstances { others: true, ..QUIET }),
            RoundCause::GpuShared
        );
        assert_eq!(judge(late, host(7.9, 0.0), QUIET), RoundCause::Unknown);
    }

    #[test]
    fn a_long_kernel_is_the_gpus_own_only_with_no_neighbour() {
        let long = [0.0, 0.0, 8.0, 0.0, 0.0];
        assert_eq!(judge(long, None, QUIET), RoundCause::GpuSlow);
        assert_eq!(judge(long, None, Circumstances { others: true, ..QUIET }), RoundCause::Unknown);
        assert_eq!(
            judge(long, None, Circumstances { contended: true, ..QUIET }),
            RoundCause::GpuShared
        );
    }

    #[test]
    fn nothing_is_claimed_within_the_clocks_error() {
        let shared = Circumstances { others: true, ..QUIET };
        assert_eq!(judge([0.0, 6.0, 0.0, 2.0, 3.0], host(0.0, 0.0), shared), RoundCause::Unknown);
        assert_eq!(judge([0.0, 2.0, 0.0, 6.0, 3.0], host(0.0, 0.0), shared), RoundCause::Unknown);
    }

    #[test]
    fn the_expected_work_is_no_part_of_the_delay() {
        let parts = RoundParts { running_ms: 100.0, wakeup_ms: 8.0, ..RoundParts::default() };
        let expected = Expected { work_ms: 100.0, queued_ms: 0.0 };
        assert_eq!(symptom(&parts, host(7.9, 0.0).as_ref(), expected), Symptom::OffCpu);
    }
}
