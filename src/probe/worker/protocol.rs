//! What a supervisor and its worker say to each other, one JSON line at a time.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cuda;
use crate::probe::experiments::calls::Case;
use crate::probe::experiments::{hazards, latch, soak};
use crate::probe::record::Clocks;
use crate::probe::selector::Selector;
use crate::report::model::{
    CallResult, Device, Driver, GpuMemory, Health, Neighbours, Observation,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub job: Job,
    pub library: String,
    pub record_fd: RawFd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub devices: Vec<Selector>,
    /// What to do on the first of the devices. With none, they are only listed.
    pub steps: Option<Vec<Step>>,
    /// Variables to set or to remove in the worker's environment.
    pub environment: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Most of it is read in start-up, before the worker has a context of its own.
    Health,
    Latch(latch::Plan),
    Soak(soak::Plan),
    Calls(Vec<&'static Case>),
    Hazard(hazards::Plan),
}

impl Job {
    pub fn survey(devices: &[Selector]) -> Self {
        Self { devices: devices.to_vec(), steps: None, environment: BTreeMap::new() }
    }

    pub fn on(device: &Selector, steps: Vec<Step>) -> Self {
        Self { devices: vec![device.clone()], steps: Some(steps), environment: BTreeMap::new() }
    }

    /// The soaks among the steps, with their positions.
    pub fn soaks(&self) -> impl Iterator<Item = (u32, &soak::Plan)> {
        (0..).zip(self.steps.iter().flatten()).filter_map(|(position, step)| match step {
            Step::Soak(plan) => Some((position, plan)),
            _ => None,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Driver(Driver),
    Devices(Vec<Device>),
    Health(Health),
    /// What CUDA says, for a machine on which NVML does not.
    Memory(Option<GpuMemory>),
    /// Start-up is over: from here on, the hang timeout applies.
    Ready,
    Window(latch::Seen),
    SoakBegan {
        step: u32,
        clocks: Clocks,
    },
    SoakEnded {
        step: u32,
        clocks: Clocks,
    },
    Neighbours(Neighbours),
    Call(CallResult),
    /// What a hazard's experiment showed, or what the machine lacks for it.
    Hazard(Result<Observation, String>),
    Ended(Result<(), Failure>),
}

/// Why a worker could not finish its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Failure {
    NoLibrary {
        reason: String,
    },
    OldDriver {
        version: String,
    },
    OldGpu {
        compute_capability: String,
    },
    NoSuchDevice {
        selector: Selector,
        visible: Vec<String>,
    },
    AmbiguousDevice {
        selector: Selector,
        matches: Vec<String>,
    },
    WorkExceedsWatchdog {
        limit: Duration,
    },
    /// The operating system refused something, such as a thread.
    System {
        reason: String,
    },
    Driver(cuda::Error),
    /// The launch of a latch waits for it, so no stream can be held.
    LaunchWaits,
    /// No latch window passed without a suspension.
    AlwaysSuspended,
    /// The driver said that a kernel was complete, but its result was not there.
    StaleResult {
        expected: u64,
        found: u64,
    },
    EventContract {
        round: u64,
        expected: String,
        observed: String,
    },
}

impl From<cuda::Error> for Failure {
    fn from(error: cuda::Error) -> Self {
        Self::Driver(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::System { reason: error.to_string() }
    }
}
