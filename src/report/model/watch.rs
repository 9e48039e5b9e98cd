//! What `watch` saw of a program.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WatchSettings {
    /// The program and its arguments.
    pub program: Vec<String>,
    pub threshold_ms: f64,
    pub hang_timeout_s: f64,
    pub init_timeout_s: f64,
    pub kill_on_hang: bool,
    pub error_exitcode: Option<u8>,
    pub dump_signal: Option<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WatchMeasurements {
    /// The program's own. It is null while the program runs, and if a signal ended it.
    pub exit_code: Option<i32>,
    pub killed_on_hang: bool,
    /// The time in each wrapped call that has returned, over all processes, longest first.
    pub calls: Vec<CallTime>,
    /// The time in host callbacks.
    pub callbacks: Option<CallTime>,
    /// Where calls blocked past the threshold, longest first.
    pub sites: Vec<CallSite>,
    /// The processes that called CUDA.
    pub processes: Vec<WatchedProcess>,
    /// The threads that were in a call when their process, or the run, ended.
    pub unfinished: Vec<ThreadState>,
    pub dropped: Dropped,
    /// The slow and the most recent calls. It is filled in only with `--trace`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallTime {
    pub call: String,
    pub count: u64,
    pub total_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallSite {
    #[serde(flatten)]
    pub time: CallTime,
    pub location: Option<Frame>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WatchedProcess {
    pub pid: u32,
    pub rank: Option<u32>,
    pub command: String,
    pub calls: u64,
    /// Whether it was still running when this was written.
    pub running: bool,
}

/// What there was no room for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Dropped {
    /// Calls that were counted, but whose details were lost.
    pub details: u64,
    /// Calls and callbacks that were not seen at all.
    pub calls: u64,
    pub processes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ThreadState {
    pub role: ThreadRole,
    pub pid: u32,
    pub rank: Option<u32>,
    pub tid: u32,
    pub name: Option<String>,
    /// The call that it is in, or that queued the callback which it runs.
    pub call: Option<String>,
    pub blocked_ms: Option<f64>,
    pub holds_interpreter_lock: bool,
    /// The program's own frame, or failing that the nearest to it.
    pub location: Option<Frame>,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// Why the stack is missing, or a part of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack_gap: Option<String>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_calls: Vec<String>,
}

/// A thread's part in a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ThreadRole {
    /// It made the call.
    Caller,
    /// It was stuck behind that call.
    Victim,
    /// It runs a host callback.
    Callback,
    /// It asks again and again whether the GPU has finished.
    Poller,
    /// It was capturing a stream.
    Capturer,
    /// It destroyed the context, or freed the pointer before.
    Predecessor,
    /// It is outside the driver.
    Bystander,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    pub language: Language,
    pub origin: Origin,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The executable or library of a native frame.
    pub module: Option<String>,
    /// The address in that file, as addr2line takes it.
    pub address: Option<u64>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Language {
    Native,
    Python,
}

/// Whose code a frame is, going by where its file lies.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    User,
    Library,
    Interpreter,
}

/// One call or callback on the timeline.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub name: String,
    pub pid: u32,
    pub tid: u32,
    pub thread: Option<String>,
    /// From the start of the program.
    pub start_us: f64,
    pub duration_us: f64,
    /// Null if it never returned.
    pub result: Option<String>,
    pub location: Option<String>,
}
