//! What threads wait for on the host, and whether they move.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// Something on the host that a thread sleeps on. A wait with a timeout is none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Blocker {
    Gil,
    Lock(Lock),
    /// The end of this thread.
    Join(u32),
    /// The end of this child process, or of any.
    Child(Option<u32>),
    /// A condition variable, a semaphore or one of Python's locks. These have no owner.
    Futex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lock {
    pub kind: LockKind,
    pub address: u64,
    pub owner: Owner,
    /// Whether other processes can lock and unlock it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LockKind {
    /// The usual mutex, which does not check who unlocks it.
    Mutex,
    /// A recursive, error-checking, robust or priority-inheriting mutex. Only its owner can unlock it.
    CheckedMutex,
    RwLock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Owner {
    /// Only a lock in shared memory can belong to another process than its waiter's.
    Thread { pid: u32, tid: u32 },
    /// A thread that has ended.
    Gone(u32),
    /// A thread of the process from which this one was forked.
    BeforeFork(u32),
    /// A read-write lock does not record who reads.
    Readers,
}

/// What a thread has done since the sample before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Motion {
    pub interval: Duration,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu: Duration,
    #[serde(skip_serializing_if = "is_default")]
    pub wakeups: u64,
    /// Whether both samples found it running, or waiting for a processor.
    #[serde(skip_serializing_if = "is_default")]
    pub was_runnable: bool,
    /// For how long the samples have found it in the same place. Zero if it has just moved.
    pub still: Duration,
}

impl Motion {
    /// Whether it has used more than a tenth of a processor, or would have if it had been let.
    pub fn is_busy(&self) -> bool {
        self.cpu > self.interval / 10 || (self.was_runnable && self.wakeups == 0)
    }
}

/// A thread's counters, from which two samples make its [`Motion`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub read_ns: u64,
    pub cpu: Duration,
    pub is_runnable: bool,
    /// How often it had gone to sleep before its stack was read, and after. The reading may wake it.
    pub sleeps: [u64; 2],
}

/// A time in which no process of a job gave the GPU work, and none of its work finished.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Standstill {
    pub time: Duration,
    /// For how long the job may be idle.
    pub timeout: Option<Duration>,
    pub has_ended: bool,
    /// Whether some process uses the GPU unseen, so that the job may not be idle at all.
    pub is_unsure: bool,
}

impl Standstill {
    pub fn is_overdue(&self) -> bool {
        !self.is_unsure && self.timeout.is_some_and(|timeout| self.time >= timeout)
    }
}
