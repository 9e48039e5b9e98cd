//! What `check` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, CommonSettings, Health, LatchRun, SoakRun, Verdict, WaitMode};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckSettings {
    pub wait: Vec<WaitMode>,
    /// For each wait mode.
    pub duration_s: f64,
    pub threshold_ms: f64,
    pub expect_gpus: Option<u64>,
    pub deadline_s: Option<f64>,
    /// `--min-free`, in the form in which it was given.
    #[serde(default)]
    pub min_free_bytes: Option<u64>,
    #[serde(default)]
    pub min_free_percent: Option<f64>,
    #[serde(flatten)]
    pub common: CommonSettings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CheckMeasurements {
    /// One entry for each device.
    pub results: Vec<DeviceResult>,
    pub latch_runs: Vec<LatchRun>,
    /// One entry for each device and wait mode that began. Each mode gets a short second look,
    /// which has an entry of its own only if it stalled.
    pub soak_runs: Vec<SoakRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeviceResult {
    pub device: String,
    pub verdict: Verdict,
    /// From the start of a process until it had a context and its kernels. Null if it never had.
    pub startup_ms: Option<f64>,
    /// In the latch windows and the soaks together.
    pub stall_count: u64,
    /// Null if the driver did not start.
    #[serde(default)]
    pub health: Option<Health>,
}

/// What `check` measures as other commands do.
impl Body {
    pub fn latch_runs(&self) -> &[LatchRun] {
        match self {
            Self::Latch { measurements, .. } => &measurements.runs,
            Self::Check { measurements, .. } => &measurements.latch_runs,
            _ => &[],
        }
    }

    pub fn soak_runs(&self) -> &[SoakRun] {
        match self {
            Self::Soak { measurements, .. } => &measurements.runs,
            Self::Check { measurements, .. } => &measurements.soak_runs,
            _ => &[],
        }
    }

    pub fn startup_ms(&self, uuid: &str) -> Option<f64> {
        match self {
            Self::Info { measurements, .. } => measurements
                .startups
                .iter()
                .find(|own| own.device == uuid)
                .map(|own| own.duration_ms),
            _ => self.result(uuid)?.startup_ms,
        }
    }

    /// A device's own result, which only `check` gives.
    pub fn result(&self, uuid: &str) -> Option<&DeviceResult> {
        let Self::Check { measurements, .. } = self else { return None };
        measurements.results.iter().find(|result| result.device == uuid)
    }
}
