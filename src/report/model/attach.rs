//! What `attach` saw of a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ThreadState;
use crate::evidence::{ActiveKernel, Job};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AttachSettings {
    /// Empty for all of the user's CUDA processes.
    pub pids: Vec<u32>,
    pub duration_s: f64,
    pub hang_timeout_s: Option<f64>,
    pub gpu: bool,
    pub gpu_timeout_s: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttachMeasurements {
    pub samples: u32,
    /// The ranks come first.
    pub processes: Vec<AttachedProcess>,
    /// Where the processes are, with a sentence for all that have the same stack.
    pub places: Vec<String>,
    /// The threads that are in the driver or run the program's own code, in the last sample.
    pub threads: Vec<ThreadState>,
    /// What the findings rest on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Box<Job>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttachedProcess {
    pub pid: u32,
    pub rank: Option<u32>,
    pub command: String,
    pub state: ProcessMotion,
    /// Whether it runs under `watch`, whose record was read too.
    pub is_watched: bool,
    pub threads: u64,
    pub moving_threads: u64,
    /// What `--gpu` found running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<ActiveKernel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProcessMotion {
    Moving,
    /// A thread was in the same driver call, or callback, in every sample.
    Waiting,
    /// It is idle, or stuck outside the driver.
    Still,
    /// By a signal, or a debugger.
    Stopped,
    Unknown,
}
