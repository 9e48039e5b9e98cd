//! What is known only of a job that was attached to.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Frame;

/// A short look at a running job. A stall in it is a wait that lasted through every sample.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Look {
    pub samples: u32,
    pub time: Duration,
    /// The user's own limit on every wait, if there is one.
    pub hang_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attached {
    pub access: Access,
    /// If it was refused: how many threads sleep in each function of the kernel.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kernel_waits: BTreeMap<String, u32>,
    /// Null unless the debugger was wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debugger: Option<DebuggerAnswer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    /// Its calls are known only from its stacks.
    #[default]
    Stacks,
    /// It runs under `watch`, whose record was read too.
    Record,
    Refused(Refusal),
    /// Reading it did not end in time.
    NoAnswer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    OtherUser,
    /// With the value of `kernel.yama.ptrace_scope`.
    Yama(u8),
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DebuggerAnswer {
    Kernels(Vec<ActiveKernel>),
    NotInstalled,
    TimedOut,
    /// With the last that it said.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActiveKernel {
    pub name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Where most of its threads are, if it was built with line information.
    pub location: Option<Frame>,
}

impl super::ProcessState {
    pub fn access(&self) -> Option<Access> {
        self.attached.as_ref().map(|attached| attached.access)
    }

    pub fn active_kernels(&self) -> &[ActiveKernel] {
        match self.attached.as_ref().and_then(|attached| attached.debugger.as_ref()) {
            Some(DebuggerAnswer::Kernels(kernels)) => kernels,
            _ => &[],
        }
    }
}
