//! What the supervisor has learnt about a watched process. It is plain data, for the diagnosis.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::abi::Call;
use crate::abi::Code;
use crate::abi::record::Note;
use crate::report::model::{Frame, Language, Origin};

/// Something that another thread, or a later call, will tell.
pub type Later<T> = Arc<OnceLock<T>>;

#[derive(Default)]
pub struct Log {
    pub pid: u32,
    pub rank: Option<u32>,
    pub command: String,
    /// The file of the driver that it loaded.
    pub driver: Option<String>,
    pub fate: Fate,
    /// The time in each call, and under no call the time in callbacks.
    pub times: BTreeMap<Option<Call>, Times>,
    pub first_work_ns: Option<u64>,
    pub incidents: Vec<Repeated>,
    /// By device.
    pub contexts: BTreeMap<u64, Churn>,
    pub standstills: Vec<Standstill>,
    /// What it was in the middle of when it was last seen.
    pub unfinished: Vec<Wait>,
    pub slow_calls: VecDeque<Act>,
    pub last_calls: Vec<Act>,
    /// Notes that found the queue full, and incidents that found the tallies full.
    pub dropped_notes: u64,
    pub dropped_details: u64,
    pub dropped_calls: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Running,
    Exited,
    Killed,
}

#[derive(Clone, Copy, Debug, Default)]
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

/// One call or callback.
#[derive(Clone)]
pub struct Act {
    pub call: Call,
    pub note: Note,
    /// How long it took or has taken so far, less any time that the process was suspended.
    pub time: Duration,
    pub thread_name: Option<String>,
    /// None if nobody asked for it.
    pub stack: Option<Later<Stack>>,
}

/// A thread, and when it began something.
pub type ActId = (u32, u64);

impl Act {
    pub fn id(&self) -> ActId {
        (self.note.tid, self.note.began_ns)
    }

    pub fn code(&self) -> Code {
        Code(self.note.code)
    }

    pub fn has_returned(&self) -> bool {
        self.note.ended_ns != 0
    }

    pub fn stack(&self) -> Option<&Stack> {
        self.stack.as_ref()?.get()
    }

    pub fn awaits_stack(&self) -> bool {
        self.stack.is_some() && self.stack().is_none()
    }

    pub fn has_whole_stack(&self) -> bool {
        self.stack().is_some_and(|stack| stack.is_whole)
    }

    pub fn location(&self) -> Option<&Frame> {
        self.stack()?.location()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether there is more to it than the place that called the driver.
    pub is_whole: bool,
    pub gap: Option<String>,
    /// The name that Python has for the thread.
    pub thread_name: Option<String>,
    pub holds_interpreter_lock: bool,
}

impl Stack {
    /// The frame to lead with.
    pub fn location(&self) -> Option<&Frame> {
        let rank = |frame: &&Frame| match (frame.origin, frame.language) {
            (Origin::User, _) if frame.line.is_some() => 0,
            (_, Language::Python) => 1,
            (Origin::User, _) => 2,
            _ => 3,
        };
        self.frames.iter().min_by_key(rank)
    }
}

/// The same thing, from one call site, any number of times.
#[derive(Clone)]
pub struct Repeated {
    pub incident: Incident,
    /// The one that shows it best.
    pub act: Act,
    pub times: Times,
}

#[derive(Clone)]
pub enum Incident {
    Slow {
        victims: Vec<Act>,
    },
    /// A slow call that another thread's call accounts for.
    HeldUp,
    FailedFree(Pointer),
    /// A call that a capture forbade, and the capture, if one was in progress.
    Refused(Option<Box<Capture>>),
    /// A capture turned out to be broken, and no call was seen to break it.
    BrokenCapture(Box<Capture>),
    ForkedChild,
    DeviceError,
}

/// What is known of a pointer that could not be freed.
#[derive(Clone)]
pub enum Pointer {
    ContextDestroyed(Arc<Act>),
    Freed(Box<Act>),
    NeverAllocated,
    Inside {
        start: u64,
    },
    /// It is still allocated, by this call.
    Live(Call),
    /// Its history was dropped.
    Unknown,
}

#[derive(Clone)]
pub struct Capture {
    /// Its stack is the thread's when the capture was broken.
    pub begin: Act,
    /// When it was ended, and with which result.
    pub end: Later<(u64, Code)>,
}

/// The contexts made on one device.
#[derive(Clone)]
pub struct Churn {
    pub example: Act,
    pub creating: Times,
    pub destroying: Duration,
    pub threads: BTreeSet<u32>,
}

/// Something that a process has not finished.
#[derive(Clone)]
pub struct Wait {
    pub doing: Doing,
    pub act: Act,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doing {
    Call,
    Callback,
    Polling,
    /// A callback is queued, and the process does nothing meanwhile.
    AwaitingCallback,
    /// A callback is queued in a context that has failed.
    LostCallback,
    /// The process has done nothing since its last callback returned.
    Silence,
}

/// A wait that has outlasted its timeout.
#[derive(Clone)]
pub struct Standstill {
    pub wait: Wait,
    pub snapshot: Arc<Snapshot>,
    pub has_ended: bool,
}

/// A whole process at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub waits: Vec<Wait>,
    /// Each thread that has called CUDA.
    pub threads: Vec<Thread>,
    /// The holder of Python's interpreter lock, if it is none of those threads.
    pub other_holder: Later<Option<(u32, Stack)>>,
    /// The streams that have a callback which has not begun.
    pub callback_streams: BTreeSet<u64>,
}

pub struct Thread {
    pub tid: u32,
    pub name: Option<String>,
    /// Newest first.
    pub recent: Vec<Note>,
    /// None if the thread is in one of the waits, which has the stack.
    pub stack: Option<Later<Stack>>,
}

impl Snapshot {
    /// Whether its stacks have been read. The holder comes last.
    pub fn is_complete(&self) -> bool {
        self.other_holder.get().is_some()
    }
}
