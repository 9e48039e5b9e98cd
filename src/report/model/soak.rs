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
    /// Spin on the mapped counter, and query the stream now and then
    Flag,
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
    pub max_p99_us: Option<f64>,
    /// The processors of `--cpu`.
    #[serde(default)]
    pub cpus: Vec<u32>,
    /// How much longer `--plant` made every hundredth kernel.
    #[serde(default)]
    pub plant_us: f64,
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
    /// All the stalls by cause, most frequent first.
    #[serde(default)]
    pub stall_causes: Vec<CauseTotal>,
    /// The same for the rounds that took over 500 µs beyond their work, stalls or not.
    #[serde(default)]
    pub slow_causes: Vec<CauseTotal>,
    /// Null unless kernels were kept from starting again and again.
    pub contention: Option<Contention>,
    /// What NVML said. It is asked only after slow rounds, and may not load.
    pub neighbours: Option<Neighbours>,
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
    #[serde(default)]
    pub cause: RoundCause,
    #[serde(default)]
    pub parts: RoundParts,
    /// Null for a stall under 100 µs, or where the system does not say.
    pub host: Option<HostEvidence>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum RoundCause {
    /// The measuring thread could have run, and was not given a processor.
    HostDescheduled,
    /// The same, because its cgroup had used up its quota.
    CpuThrottled,
    /// The GPU was running another process's work.
    GpuShared,
    /// The kernel itself ran for too long.
    GpuSlow,
    /// The time went inside the launch call.
    DriverCall,
    /// The kernel ended in time, and the host heard of it late.
    LateWakeup,
    /// The evidence does not decide.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CauseTotal {
    pub cause: RoundCause,
    pub count: u64,
    pub total_ms: f64,
    pub max_ms: f64,
}

/// The kernels that waited over 500 µs for the GPU, and not behind the run's own.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Contention {
    pub rounds: u64,
    pub total_ms: f64,
}

/// Where a round's time went. The four parts add up to its duration.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RoundParts {
    /// Inside the launch call.
    pub launch_ms: f64,
    /// Waiting for the GPU to start the kernel.
    pub queued_ms: f64,
    /// Running on the GPU.
    pub running_ms: f64,
    /// From the kernel's end until the wait returned.
    pub wakeup_ms: f64,
    /// How far the device's clock may be misaligned, either way. It blurs the last three parts.
    pub clock_error_ms: f64,
}

/// What happened to the measuring thread meanwhile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostEvidence {
    /// How long it could have run, and did not.
    pub off_cpu_ms: f64,
    /// How long its cgroup was throttled.
    pub throttled_ms: f64,
    pub preemptions: u32,
    pub major_faults: u32,
    pub minor_faults: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Neighbours {
    /// The most other processes seen on the GPU. A container may hide some.
    pub other_processes: u32,
    /// Why the GPU's clocks were held down, if they were.
    pub throttle_reasons: Vec<String>,
}
