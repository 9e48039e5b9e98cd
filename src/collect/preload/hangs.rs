//! The waits of a process that no thread is in: it does nothing, and a callback may be the reason.

use std::time::Duration;

use super::area::Area;
use super::pauses::Pauses;
use super::streams::Log;
use crate::abi::record::{CallEvent, EventKind, Flags, OpRef, Thread};
use crate::abi::{Call, Role};
use crate::evidence::{CallSpan, WaitKind};

/// A process that uses more of a processor than one part in this many is busy, not waiting.
const IDLE_SHARE: u32 = 10;

/// Since when a process has finished no call, and has used next to no processor time.
#[derive(Default)]
pub struct Calm {
    finished: u64,
    since_ns: u64,
    cpu: Duration,
}

impl Calm {
    /// For how long the process has been calm.
    pub fn measure(
        &mut self,
        area: &Area,
        pauses: &Pauses,
        is_in_call: bool,
        cpu: Duration,
        now_ns: u64,
        hang: Duration,
    ) -> Duration {
        let finished = area.used_threads().iter().map(Thread::finished).sum();
        let time = pauses.awake(self.since_ns, now_ns);
        let is_busy = cpu.saturating_sub(self.cpu) > time.max(hang) / IDLE_SHARE;
        if finished != self.finished || is_busy || is_in_call {
            *self = Self { finished, since_ns: now_ns, cpu };
            return Duration::ZERO;
        }
        time
    }
}

/// What a calm process may be waiting for.
pub fn awaited(area: &Area, has_faulted: bool) -> Option<(WaitKind, CallEvent)> {
    let moment =
        |it: &CallEvent| if it.kind == EventKind::CALLBACK { it.ended_ns } else { it.began_ns };
    let last = area
        .used_threads()
        .iter()
        .filter_map(|thread| thread.recent().next())
        .max_by_key(moment)?;
    match queued_callbacks(area).min_by_key(|event| event.began_ns) {
        Some(first) if !has_faulted => Some((WaitKind::AwaitingCallback, first)),
        None if last.kind == EventKind::CALLBACK => Some((WaitKind::Silence, last)),
        _ => None,
    }
}

/// The first host function that was queued in a context which has since failed, and has not run.
pub fn lost_callback(area: &Area, fault: &CallSpan) -> Option<CallEvent> {
    let is_lost = |event: &CallEvent| {
        event.call == Call::LaunchHostFunc.number()
            && event.context == fault.context
            && event.began_ns < fault.began_ns
    };
    queued_callbacks(area).filter(is_lost).min_by_key(|event| event.began_ns)
}

/// The calls that queued the callbacks which have not begun.
fn queued_callbacks(area: &Area) -> impl Iterator<Item = CallEvent> {
    use std::sync::atomic::Ordering::Relaxed;
    let all = &area.streams;
    all.active().filter_map(|slot| Log::read(all, slot)).flat_map(
        move |Log { slot, ops, .. }| {
            let stream = &all.slots[slot];
            let (begun, context) =
                (stream.last_callback.load(Relaxed), stream.context.load(Relaxed));
            ops.into_iter().filter_map(move |(position, op)| {
                let call = Call::from_number(op.call.into())
                    .filter(|call| call.role() == Role::Callback)?;
                (position > begun && !op.flags.has(Flags::FAILED)).then(|| CallEvent {
                    call: call.number(),
                    tid: op.tid,
                    site: op.site,
                    began_ns: op.queued_ns,
                    object: op.object,
                    op: OpRef::new(slot, position),
                    context,
                    ..CallEvent::default()
                })
            })
        },
    )
}
