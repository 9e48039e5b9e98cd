//! Driver calls. A call is saved by its name, and a result code by its number.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{OpId, StackId, is_default};
use crate::abi::{Call, Code};

/// One call, or one run of the callback that a call queued.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallSpan {
    pub call: Call,
    pub tid: u32,
    pub began_ns: u64,
    /// Null if it has not returned.
    pub ended_ns: Option<u64>,
    /// How long it took or has taken so far, less any time that the process was suspended.
    pub time: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Code,
    /// The pointer, context, event, graph or host function concerned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub object: u64,
    /// The thread's current context, or zero if that is not known.
    pub context: u64,
    /// Where it was called from.
    pub stack: Option<StackId>,
    /// The operation that it queued, or the last one that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<OpId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_on_legacy_stream: bool,
    /// How many of its stream's operations were not known to have finished when it began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backlog: u64,
    /// For a call that has not returned: how many from its site had waited and returned before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_calls: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_first_launch: bool,
    /// A copy's host memory, where it has any and its kind is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_memory: Option<HostMemory>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HostMemory {
    Pageable,
    Pinned,
}

/// A thread, and the start of its call.
pub type CallId = (u32, u64);

impl CallSpan {
    /// A call that has not returned, and of which nothing more is known.
    pub fn new(call: Call, tid: u32, began_ns: u64, time: Duration) -> Self {
        Self {
            call,
            tid,
            began_ns,
            ended_ns: None,
            time,
            code: Code::SUCCESS,
            object: 0,
            context: 0,
            stack: None,
            op: None,
            is_on_legacy_stream: false,
            backlog: 0,
            earlier_calls: 0,
            kernel: None,
            is_first_launch: false,
            host_memory: None,
        }
    }

    /// A thread never begins two things at the same instant.
    pub fn id(&self) -> CallId {
        (self.tid, self.began_ns)
    }

    /// A context that is not known may be any.
    pub fn may_be_in(&self, context: u64) -> bool {
        self.context == context || self.context == 0 || context == 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Times {
    pub count: u64,
    pub total: Duration,
    pub longest: Duration,
}

impl Times {
    pub fn once(time: Duration) -> Self {
        Self { count: 1, total: time, longest: time }
    }

    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.total = self.total.saturating_add(other.total);
        self.longest = self.longest.max(other.longest);
    }
}

impl Code {
    /// The shortest way to show it.
    pub fn name_or_number(self) -> String {
        self.name().map_or_else(|| self.to_string(), str::to_owned)
    }
}

impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Call {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(name.as_bytes()).ok_or_else(|| Error::custom(format!("unknown call {name}")))
    }
}

impl JsonSchema for Call {
    fn schema_name() -> Cow<'static, str> {
        "CallName".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"type": "string", "pattern": "^(cu|nccl)[A-Za-z0-9]+$"})
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u32::deserialize(deserializer).map(Self)
    }
}

impl JsonSchema for Code {
    fn schema_name() -> Cow<'static, str> {
        "ResultCode".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        u32::json_schema(generator)
    }
}
