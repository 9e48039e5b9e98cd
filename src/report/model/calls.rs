//! What `calls` reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CommonSettings;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallsSettings {
    /// The cases that were asked for by name. Empty means all of them.
    pub calls: Vec<String>,
    #[serde(flatten)]
    pub common: CommonSettings,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallsMeasurements {
    /// One entry for each device on which a case was measured.
    pub runs: Vec<CallsRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallsRun {
    pub device: String,
    pub calls: Vec<CallResult>,
}

/// An entry of the catalogue.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallCase {
    pub name: String,
    /// The driver API's name.
    pub call: String,
    /// The runtime API's name, where it has one.
    pub runtime_call: Option<String>,
    /// How the call is made.
    pub detail: String,
    /// What to do instead, should it wait.
    pub alternative: Option<String>,
    /// Whether the run fails if it waits.
    pub must_not_wait: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallResult {
    #[serde(flatten)]
    pub case: CallCase,
    /// While the latch holds a non-blocking stream.
    pub non_blocking: Behaviour,
    /// While it holds a blocking stream, which takes turns with the default stream.
    pub blocking: Behaviour,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Behaviour {
    pub outcome: CallOutcome,
    /// For a call that waits, this includes the hold.
    pub duration_us: Option<f64>,
    /// How far into the call the latch was released. Null if the call returned first.
    pub released_after_us: Option<f64>,
    /// Whether another thread's launch waited too. Null unless the call waits.
    pub stalls_other_launches: Option<bool>,
    /// Whether another thread's `cuEventCreate` waited too. Null unless the call waits.
    pub stalls_other_event_creation: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CallOutcome {
    /// Its return does not depend on the latch, however long it takes.
    Returns,
    /// It returns only once the latch lets go.
    Waits,
    /// This driver or device does not have the call.
    Unsupported,
    /// No try gave a clear answer.
    Inconclusive,
}

impl Behaviour {
    pub fn unmeasured(outcome: CallOutcome) -> Self {
        Self {
            outcome,
            duration_us: None,
            released_after_us: None,
            stalls_other_launches: None,
            stalls_other_event_creation: None,
        }
    }
}

impl CallResult {
    /// The first of the two behaviours that has this outcome.
    pub fn with(&self, outcome: CallOutcome) -> Option<&Behaviour> {
        [&self.non_blocking, &self.blocking]
            .into_iter()
            .find(|behaviour| behaviour.outcome == outcome)
    }
}
