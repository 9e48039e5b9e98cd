//! A GPU's memory use and error state, as `check` found them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The throttle reasons that point to the cooling or the power supply, and not to a setting.
const SLOWDOWNS: [&str; 4] =
    ["hw-slowdown", "sw-thermal-slowdown", "hw-thermal-slowdown", "hw-power-brake-slowdown"];

/// A value is null if the GPU does not have it, or NVML did not give it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    pub nvml: NvmlStatus,
    /// From NVML, before the check had a context. Failing that it is from CUDA, and the check's own
    /// context counts as used.
    pub memory: Option<GpuMemory>,
    /// The processes on the GPU, largest first. In a container, their ids may be the host's.
    pub processes: Vec<GpuProcess>,
    /// If the largest could not be named: the visible processes that have any GPU open.
    pub candidates: Vec<GpuProcess>,
    /// Since the driver was loaded.
    pub uncorrected_ecc_errors: Option<u64>,
    /// Whether a faulty row or page of memory stays in use until the GPU is reset.
    pub remapping_pending: Option<bool>,
    pub remapping_failed: Option<bool>,
    /// Why the GPU's clocks were held down, if they were.
    pub throttle_reasons: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NvmlStatus {
    Answered,
    /// It is not installed, or does not know the GPU.
    #[default]
    Unavailable,
    TimedOut,
}

/// What the driver reserves for itself is in neither figure.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GpuMemory {
    pub free_bytes: u64,
    pub used_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GpuProcess {
    pub pid: u32,
    pub name: Option<String>,
    pub used_bytes: Option<u64>,
}

impl Health {
    pub fn slowdowns(&self) -> impl Iterator<Item = &str> {
        self.throttle_reasons.iter().map(String::as_str).filter(|reason| SLOWDOWNS.contains(reason))
    }
}

impl GpuMemory {
    pub fn new(free_bytes: u64, used_bytes: u64) -> Option<Self> {
        Some(Self { free_bytes, used_bytes }).filter(|memory| memory.total_bytes() > 0)
    }

    pub fn total_bytes(self) -> u64 {
        self.free_bytes.saturating_add(self.used_bytes)
    }

    pub fn free_percent(self) -> f64 {
        100.0 * self.free_bytes as f64 / self.total_bytes().max(1) as f64
    }

    /// Whether more is used than a desktop or an idle context explains.
    pub fn is_in_use(self) -> bool {
        self.used_bytes > (self.total_bytes() / 10).max(1 << 30)
    }
}

impl fmt::Display for GpuProcess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} (process {})", self.pid),
            None => write!(f, "process {}", self.pid),
        }
    }
}
