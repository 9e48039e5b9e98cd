//! The waits of a process that no thread is in: it does nothing, and a callback may be the reason.

use std::time::Duration;

use super::fact::{Callbacks, Sample};
use super::pauses::Pauses;
use crate::abi::Call;
use crate::evidence::{CallSpan, LONG_WAIT, Wait, WaitKind};

/// A process that uses more of a processor than one part in this many is busy, not waiting.
const IDLE_SHARE: u32 = 10;

/// For how long a process has finished no call, and has used next to no processor time.
#[derive(Default)]
pub struct Inactivity {
    finished_calls: u64,
    since_ns: u64,
    cpu: Duration,
    time: Duration,
}

impl Inactivity {
    pub fn update(&mut self, sample: &Sample, pauses: &Pauses, now_ns: u64, hang: Duration) {
        self.time = pauses.awake(self.since_ns, now_ns);
        let allowed = self.time.max(hang.min(LONG_WAIT)) / IDLE_SHARE;
        let is_active = sample.finished_calls != self.finished_calls
            || sample.cpu.saturating_sub(self.cpu) > allowed
            || !sample.waits.is_empty();
        if is_active {
            let Sample { finished_calls, cpu, .. } = *sample;
            *self = Self { finished_calls, since_ns: now_ns, cpu, time: Duration::ZERO };
        }
    }

    pub fn is_long(&self, hang: Duration) -> bool {
        self.time >= hang.min(LONG_WAIT)
    }

    /// What the inactive process may be waiting for.
    pub fn wait(&self, callbacks: &Callbacks, has_faulted: bool, hang: Duration) -> Option<Wait> {
        let Callbacks { queued, last } = callbacks;
        let (kind, span) = match queued.iter().min_by_key(|call| call.began_ns) {
            Some(first) if !has_faulted && self.is_long(hang) => {
                (WaitKind::AwaitingCallback, first)
            }
            None if self.time >= hang => (WaitKind::Silence, last.as_ref()?),
            _ => return None,
        };
        Some(Wait { kind, span: CallSpan { time: self.time, ..span.clone() } })
    }
}

/// The first host function that was queued in a context which has since failed, and has not run.
pub fn lost_callback(
    queued: &[CallSpan],
    fault: &CallSpan,
    pauses: &Pauses,
    now_ns: u64,
) -> Option<Wait> {
    let is_lost = |call: &&CallSpan| {
        call.call == Call::LaunchHostFunc
            && call.context == fault.context
            && call.began_ns < fault.began_ns
    };
    let first = queued.iter().filter(is_lost).min_by_key(|call| call.began_ns)?;
    let time = pauses.awake(fault.ended_ns?, now_ns);
    Some(Wait { kind: WaitKind::LostCallback, span: CallSpan { time, ..first.clone() } })
}
