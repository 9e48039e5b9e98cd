//! Summaries of many timings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Percentiles are accurate to 0.1%, and the rest exact.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub min_us: f64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p99_9_us: f64,
    pub p99_99_us: f64,
    pub max_us: f64,
}

/// The timings above the previous bound and up to this one. A decade has ten bounds, and empty
/// buckets are left out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    pub le_us: f64,
    pub count: u64,
}
