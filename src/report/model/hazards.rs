//! What `hazards` reports.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CommonSettings;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HazardsSettings {
    /// The hazards that were asked for by name. Empty means all of them.
    pub hazards: Vec<String>,
    pub allow_faults: bool,
    #[serde(flatten)]
    pub common: CommonSettings,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HazardsMeasurements {
    /// One entry for each device on which a hazard was tried.
    pub runs: Vec<HazardsRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HazardsRun {
    pub device: String,
    pub hazards: Vec<HazardResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HazardResult {
    pub name: String,
    pub status: HazardStatus,
    pub cure: CureStatus,
    /// Why it was skipped, or why it was not concluded.
    pub reason: Option<String>,
    pub with_trigger: Option<Observation>,
    pub with_cure: Option<Observation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HazardStatus {
    Reproduced,
    NotReproduced,
    Skipped,
    /// Its probe failed, was interrupted or gave no clear answer.
    Inconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CureStatus {
    Worked,
    Failed,
    /// The symptom was absent with the trigger too.
    NotNeeded,
    NotTested,
}

/// What one run of a hazard's experiment showed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    /// Null if there was no clear answer.
    pub symptom_seen: Option<bool>,
    pub evidence: String,
    /// The numbers in the evidence. Their names carry their units.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub figures: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capture_matrix: Vec<CaptureCell>,
}

/// What one call did to one stream capture.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CaptureCell {
    /// `same-thread`, `other-thread` or `other-context`.
    pub caller: String,
    /// `global`, `thread-local` or `relaxed`.
    pub mode: String,
    pub call: String,
    pub call_result: String,
    pub end_capture_result: String,
    pub broken: bool,
}

impl Observation {
    pub fn new(symptom_seen: bool, evidence: impl Into<String>) -> Self {
        Self { symptom_seen: Some(symptom_seen), evidence: evidence.into(), ..Self::default() }
    }

    pub fn unclear() -> Self {
        Self { evidence: "No try gave a clear answer.".into(), ..Self::default() }
    }

    pub fn figure(mut self, name: impl Into<String>, value: f64) -> Self {
        self.figures.insert(name.into(), value);
        self
    }
}
