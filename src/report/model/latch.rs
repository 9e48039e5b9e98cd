//! What `latch` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommonSettings, Latency};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatchSettings {
    pub timeout_s: f64,
    pub threshold_ms: f64,
    pub repeat: u64,
    pub let_expire: bool,
    /// The cases of `--call`.
    pub calls: Vec<String>,
    #[serde(flatten)]
    pub common: CommonSettings,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LatchMeasurements {
    /// One entry for each device on which a window was completed.
    pub runs: Vec<LatchRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LatchRun {
    pub device: String,
    pub repeats_completed: u64,
    /// How often the latch let go by itself.
    pub expiries: u64,
    pub contract: Vec<ContractCheck>,
    pub host_calls: Vec<HostCall>,
    pub stalls: Vec<LatchStall>,
    /// The cases of `--call` that this driver or device does not have.
    pub unsupported: Vec<String>,
    /// From the launch until the host saw the kernel running.
    pub start_latency: Option<Latency>,
    /// From the release until the host saw the kernel let go.
    pub release_latency: Option<Latency>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContractCheck {
    pub name: String,
    pub question: String,
    pub call: String,
    pub expected: String,
    /// The answer that decided the status.
    pub observed: String,
    pub status: CheckStatus,
    pub passed: u64,
    pub violated: u64,
    pub inconclusive: u64,
}

/// Over several windows, a later status in this list outranks an earlier one.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    /// The latch had let go before the answer came.
    Inconclusive,
    Passed,
    Violated,
}

/// All the times that one step of the window was taken.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostCall {
    pub step: String,
    pub call: String,
    pub count: u64,
    pub total_us: f64,
    pub max_us: f64,
}

/// The stalls of one step that had one cause, shown by the longest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LatchStall {
    pub step: String,
    pub call: String,
    pub cause: StallCause,
    pub count: u64,
    /// In which repeat the longest came, from 1.
    pub repeat: u64,
    pub duration_ms: f64,
    /// How far into the call the latch let go. Null if the call returned first.
    pub let_go_after_ms: Option<f64>,
    /// Whether the latch let go by itself, and not by a release.
    pub expired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StallCause {
    /// It returned only once the latch let go, for two different lengths of hold.
    WaitedForLatch,
    /// Its return did not depend on the latch.
    Slow,
    /// It returned just after the latch let go, but did not block when tried again.
    Undecided,
}
