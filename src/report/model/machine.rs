//! The host, its driver and its devices.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: String,
    pub kernel: String,
    pub architecture: String,
    /// How many processors the run was allowed to use.
    pub cpus: u32,
    /// The rank that a launcher such as srun gave this run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Driver {
    /// The file behind `libcuda.so.1`.
    pub library: String,
    /// The library's version, where its file name gives one.
    pub version: Option<String>,
    pub kernel_module_version: Option<String>,
    /// The newest CUDA version that the driver supports.
    pub cuda_version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    /// CUDA's index in this run. The UUID and the PCI address identify the device.
    pub index: u32,
    pub name: String,
    pub uuid: String,
    pub pci_address: String,
    pub compute_capability: String,
    pub memory_bytes: u64,
    pub compute_mode: ComputeMode,
    /// Whether it is a MIG instance.
    pub mig: bool,
    /// Whether a display watchdog limits how long a kernel may run.
    pub watchdog: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ComputeMode {
    Default,
    Exclusive,
    Prohibited,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InfoMeasurements {
    /// One entry for each device on which a context could be opened.
    pub startups: Vec<Startup>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Startup {
    pub device: String,
    /// From the start of a process until it had a context and its kernels.
    pub duration_ms: f64,
}
