//! What a GPU's memory use and error state mean for the next job.

use std::fmt;

use indicatif::BinaryBytes;

use crate::report::model::{
    Cause, Finding, GpuMemory, GpuProcess, Health, Kind, NvmlStatus, Severity,
};
use crate::units;

/// The report has them all.
const MOST_NAMED: usize = 5;

/// The least free memory with which a GPU passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MinFree {
    Bytes(u64),
    Percent(f64),
}

impl MinFree {
    fn is_met_by(self, memory: GpuMemory) -> bool {
        match self {
            Self::Bytes(bytes) => memory.free_bytes >= bytes,
            Self::Percent(percent) => memory.free_percent() >= percent,
        }
    }
}

impl fmt::Display for MinFree {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) => BinaryBytes(bytes).fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

pub fn findings(health: &Health, min_free: Option<MinFree>) -> Vec<Finding> {
    let warning = |cause, message: &str, remedy: &str| {
        Finding::warning(Kind::GpuHealth, message).cause(cause).remedy(remedy)
    };
    let slowdowns = Vec::from_iter(health.slowdowns()).join(", ");
    let found = [
        health.memory.and_then(|memory| memory_in_use(memory, health, min_free)),
        (health.remapping_failed == Some(true)).then(|| {
            warning(
                Cause::RemappingFailed,
                "a faulty row of memory could not be remapped",
                "Take this GPU out of service, and run NVIDIA's field diagnostic on it.",
            )
        }),
        health.uncorrected_ecc_errors.filter(|&count| count > 0).map(|count| {
            let errors = units::counted(count, "uncorrected ECC error");
            warning(
                Cause::UncorrectedEcc,
                &format!("{errors} since the driver was loaded"),
                "Reset the GPU when it is idle (nvidia-smi -r), and test it with dcgmi diag.",
            )
            .evidence("count", count)
        }),
        (health.remapping_pending == Some(true)).then(|| {
            warning(
                Cause::RemappingPending,
                "faulty memory is waiting to be remapped",
                "Reset the GPU when it is idle (nvidia-smi -r), or reboot.",
            )
        }),
        (!slowdowns.is_empty()).then(|| {
            warning(
                Cause::Slowdown,
                &format!("the clocks are held down: {slowdowns}"),
                "Check the cooling and the power supply. nvidia-smi -q has the temperature.",
            )
        }),
        (health.nvml == NvmlStatus::TimedOut).then(|| {
            warning(
                Cause::NvmlTimedOut,
                "NVML did not answer, so ECC errors and clocks were not checked",
                "See whether nvidia-smi hangs too, and look for Xid messages in the kernel log (dmesg).",
            )
        }),
    ];
    found.into_iter().flatten().collect()
}

fn memory_in_use(memory: GpuMemory, health: &Health, min_free: Option<MinFree>) -> Option<Finding> {
    let unmet = min_free.filter(|least| !least.is_met_by(memory));
    let [free, total] = [memory.free_bytes, memory.total_bytes()].map(BinaryBytes);
    let (severity, message) = match (memory.is_in_use(), unmet) {
        (false, None) => return None,
        (false, Some(_)) => (Severity::Error, format!("only {free} of memory is free")),
        (true, _) => {
            let share = format!("{:.0}% of the memory is in use", 100.0 - memory.free_percent());
            let holds_most =
                |process: &&GpuProcess| process.used_bytes > Some(memory.used_bytes / 2);
            let holder = health.processes.first().filter(holds_most);
            let message = holder.map_or(share.clone(), |holder| format!("{share}, by {holder}"));
            (if unmet.is_some() { Severity::Error } else { Severity::Warning }, message)
        }
    };
    let asked = unmet.map(|least| format!(", and --min-free asks for {least}")).unwrap_or_default();
    let mut finding = Finding::new(severity, Kind::MemoryInUse, message)
        .detail(format!("{free} of {total} is free{asked}."))
        .remedy(match unmet {
            Some(_) => "End what is left over from earlier jobs, or lower --min-free.",
            None => {
                "End what is left over from earlier jobs. With --min-free, this fails the check."
            }
        })
        .evidence("free_bytes", memory.free_bytes)
        .evidence("used_bytes", memory.used_bytes)
        .evidence("pids", Vec::from_iter(health.processes.iter().map(|process| process.pid)));
    if !health.processes.is_empty() {
        finding = finding.detail(format!("On the GPU: {}.", listed(&health.processes)));
    } else if memory.is_in_use() {
        finding = finding.detail("NVML named no process. Run nvidia-smi on the host to see them.");
    }
    if !health.candidates.is_empty() {
        let candidates = listed(&health.candidates);
        finding = finding.detail(format!("These processes here have a GPU open: {candidates}."));
    }
    Some(finding)
}

fn listed(processes: &[GpuProcess]) -> String {
    let named = processes.iter().take(MOST_NAMED).map(|process| match process.used_bytes {
        Some(bytes) => format!("{process} with {}", BinaryBytes(bytes)),
        None => process.to_string(),
    });
    let more = processes.len().saturating_sub(MOST_NAMED);
    Vec::from_iter(named.chain((more > 0).then(|| format!("and {more} more")))).join(", ")
}
