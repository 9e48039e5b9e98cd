//! Wall-clock times.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Datelike, Timelike, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A time in UTC, written as in RFC 3339.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct Timestamp(pub SystemTime);

impl Timestamp {
    pub fn now() -> Self {
        Self(SystemTime::now())
    }

    /// `14:03:27 UTC`.
    pub fn time_of_day(self) -> String {
        let time = DateTime::<Utc>::from(self.0);
        format!("{:02}:{:02}:{:02} UTC", time.hour(), time.minute(), time.second())
    }

    /// To the millisecond, as it is saved.
    pub fn unix_seconds(self) -> f64 {
        self.0.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1e3
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_millis(self.0.max(UNIX_EPOCH)).fmt(f)
    }
}

impl From<Timestamp> for String {
    fn from(time: Timestamp) -> Self {
        time.to_string()
    }
}

/// A tool that rewrites JSON, as PowerShell does, may move a time into the local zone.
impl TryFrom<String> for Timestamp {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let time = text.parse::<DateTime<Utc>>().ok();
        let time = time.filter(|time| (1970..=9999).contains(&time.year()));
        time.map(|time| Self(time.into()))
            .ok_or_else(|| format!("`{text}` is not a time such as 2026-12-25T06:00:00Z"))
    }
}
