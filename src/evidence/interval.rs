//! What a process did in one stretch of its life.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The times come from samples, which are about 10 ms apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Interval {
    pub began_ns: u64,
    pub ended_ns: u64,
    /// How many operations it queued on streams.
    pub operations: u64,
    /// The time for which some thread was in a driver call or a polling loop.
    pub in_driver_ns: u64,
    /// The longest that any of those had lasted.
    pub longest_wait_ns: u64,
}
