//! What `explain` found in saved files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::evidence::Job;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExplainSettings {
    pub paths: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExplainMeasurements {
    /// How many reports of `watch` and `attach` were joined.
    #[serde(default)]
    pub reports: u64,
    /// What the findings rest on.
    pub evidence: Box<Job>,
}
