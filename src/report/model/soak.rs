//! What `soak` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bucket, CommonSettings, Latency, Timestamp};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum WaitMode {
    /// A loop of non-blocking stream queries
    Poll,
    /// cuStreamSynchronize, spinning
    Spin,
    /// cuStreamSynchronize, yielding the processor
    Yield,
    /// cuStreamSynchronize, sleeping
    Block,
    /// Poll a timed event, then check the elapsed time
    Event,
    /// Sleep until a host function wakes the waiter
    Callback,
    /// Poll for 50 µs, then hand a blocking wait to a helper thread
    Hybrid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SoakSettings {
    pub wait: Vec<WaitMode>,
    /// For each wait mode and device. Null if the soak ran for a duration.
    pub iterations: Option<u64>,
    pub duration_s: Option<f64>,
    pub work_us: f64,
    pub threads: u32,
    /// For each thread.
    pub streams: u32,
    pub threshold_ms: f64,
    pub max_stalls: u64,
    pub fail_fast: bool,
    #[serde(flatten)]
    pub common: CommonSettings,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SoakMeasurements {
    /// The sum over all runs.
    pub iterations_completed: u64,
    /// One entry for each device and wait mode that began.
    pub runs: Vec<SoakRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SoakRun {
    pub device: String,
    pub wait: WaitMode,
    pub iterations_completed: u64,
    /// Completed rounds whose times are left out, because the process was suspended in them.
    pub iterations_suspended: u64,
    /// Without the time spent suspended.
    pub elapsed_s: f64,
    pub rate_per_s: f64,
    /// 100 is one processor.
    pub cpu_percent: f64,
    /// A round's launch and wait together. Null if no round was timed.
    pub latency: Option<Latency>,
    pub launch_latency: Option<Latency>,
    pub wait_latency: Option<Latency>,
    pub histogram: Vec<Bucket>,
    pub stall_count: u64,
    /// The 100 longest at most, longest first.
    pub worst_stalls: Vec<SoakStall>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SoakStall {
    pub round: u64,
    /// Where most of the time went: the launch, or the call that the wait mode waits with.
    pub call: String,
    pub duration_ms: f64,
    pub at: Timestamp,
}
