//! What a wait that has outlasted its timeout is: a deadlock, a hang, a lost wake-up, or only long.

use super::blocking::{self, Reason};
use super::{Draft, threads};
use crate::abi::Call;
use crate::abi::record::wrapped::Role;
use crate::report::model::{Finding, Frame, Kind, Severity, ThreadRole, ThreadState};
use crate::units;
use crate::watch::observed::{Act, Doing, Fate, Log, Snapshot, Standstill, Times, Wait};

const INTERPRETER_LOCK: &str = "interpreter-lock";
const SEE_THE_GPU: &str = "See with nvidia-smi whether the GPU is busy. If it is, look for a kernel that waits for something, such as a collective that another rank never joined.";

/// A standstill, and the waits of its snapshot that it accounts for, by index, the chief first.
struct Story<'a> {
    still: &'a Standstill,
    /// The standstill's own wait, or the callback that it has locked out.
    chief: &'a Wait,
    parties: Vec<usize>,
    is_deadlock: bool,
}

impl<'a> Story<'a> {
    fn of(still: &'a Standstill) -> Self {
        let Standstill { wait, snapshot, .. } = still;
        let waits = &snapshot.waits;
        let find = |pick: &dyn Fn(&Wait) -> bool| {
            (0..waits.len()).filter(|&index| pick(&waits[index])).collect::<Vec<_>>()
        };
        // A callback is part of a deadlock only once it has itself outlasted the timeout, unless
        // the stacks prove that it cannot return.
        let chief = locked_out_callback(still).unwrap_or(wait);
        let mut parties =
            find(&|other| other.doing == chief.doing && other.act.id() == chief.act.id());
        let waiters = match chief.doing {
            Doing::Callback => find(&|other| waits_for(other, &chief.act, snapshot)),
            _ => Vec::new(),
        };
        let is_deadlock = !waiters.is_empty();
        parties.extend(waiters);
        let is_victim = |other: &Wait| {
            let mut culprits = parties.iter().map(|&index| &waits[index]);
            other.doing == Doing::Call
                && culprits.any(|culprit| {
                    culprit.doing == Doing::Call && blocking::holds_up(&culprit.act, &other.act)
                })
        };
        let victims = find(&is_victim);
        parties.extend(
            victims.into_iter().filter(|victim| !parties.contains(victim)).collect::<Vec<_>>(),
        );
        Self { still, chief, parties, is_deadlock }
    }

    fn party(&self, position: usize) -> Option<&'a Wait> {
        Some(&self.still.snapshot.waits[*self.parties.get(position)?])
    }

    /// Whether it says all that `other` would.
    fn covers(&self, other: &Story) -> bool {
        let id = other.still.wait.act.id();
        let is_party = (1..self.parties.len())
            .any(|position| self.party(position).is_some_and(|party| party.act.id() == id));
        is_party && !std::ptr::eq(self, other) && (other.still.has_ended || !self.still.has_ended)
    }
}

/// The callback that needs the interpreter lock which the standstill holds while it waits for it.
fn locked_out_callback(Standstill { wait, snapshot, .. }: &Standstill) -> Option<&Wait> {
    let own = snapshot.waits.iter().find(|other| other.act.id() == wait.act.id())?;
    // A polling loop may let go of the lock between its queries.
    own.act.stack().filter(|stack| stack.holds_interpreter_lock && own.doing == Doing::Call)?;
    snapshot.waits.iter().find(|callback| {
        let mut frames = callback.act.stack().into_iter().flat_map(|stack| &stack.frames);
        callback.doing == Doing::Callback
            && waits_for(own, &callback.act, snapshot)
            && frames.any(Frame::takes_interpreter_lock)
    })
}

/// Whether `wait` cannot end before `callback` returns, as far as the calls show.
fn waits_for(wait: &Wait, callback: &Act, snapshot: &Snapshot) -> bool {
    let (act, stream) = (&wait.act, callback.note.stream);
    if act.note.tid == callback.note.tid {
        return false;
    }
    let on_stream = match act.call {
        call if blocking::waits_for_context(call) => return blocking::share_context(act, callback),
        Call::EventSynchronize | Call::EventQuery => {
            let recent = snapshot.threads.iter().flat_map(|thread| &thread.recent);
            let records = [Call::EventRecord, Call::EventRecordWithFlags].map(Call::number);
            let last = recent
                .filter(|note| records.contains(&note.call) && note.object == act.note.object)
                .max_by_key(|note| note.began_ns);
            last.map_or(0, |record| record.stream)
        }
        call if matches!(call.role(), Role::Wait | Role::Query | Role::Copy | Role::CopyAsync) => {
            act.note.stream
        }
        _ => 0,
    };
    // One thread runs all callbacks, so a stream with one of its own is stuck as well.
    on_stream != 0
        && blocking::share_context(act, callback)
        && (on_stream == stream || snapshot.callback_streams.contains(&on_stream))
}

/// A draft for each standstill that no other accounts for.
pub fn drafts(log: &Log) -> Vec<(&Standstill, Draft)> {
    let stories: Vec<_> = log.standstills.iter().map(Story::of).collect();
    let own = stories.iter().filter(|story| !stories.iter().any(|other| other.covers(story)));
    own.filter_map(|story| Some((story.still, draft(log, story)?))).collect()
}

fn draft(log: &Log, story: &Story) -> Option<Draft> {
    let Standstill { wait: Wait { doing, act }, has_ended, .. } = story.still;
    // A program that goes on, or ends by itself, was not waiting to be woken.
    if *doing == Doing::Silence && (*has_ended || log.fate == Fate::Exited) {
        return None;
    }
    let threads = cast(log, story);
    let mut finding = if story.is_deadlock { deadlock(story, &threads) } else { lone(act, *doing) };
    if let Some(holder) = threads.iter().find(|thread| thread.holds_interpreter_lock) {
        if finding.evidence["cause"] != INTERPRETER_LOCK {
            finding =
                finding.detail(format!("Python's interpreter lock is held by {}.", holder.label()));
        }
        finding = finding.evidence("interpreter_lock_holder", holder.tid);
    }

    if *has_ended {
        finding.severity = Severity::Warning;
        finding = finding.detail(format!(
            "It ended after {}, and the program went on.",
            units::duration(act.time)
        ));
    } else if finding.kind == Kind::LongWait && log.fate == Fate::Killed {
        (finding.kind, finding.severity) = (Kind::Hang, Severity::Error);
        finding = finding.detail("The program was killed while it was still waiting.");
    }
    finding =
        finding.evidence("ended", *has_ended).evidence("blocked_ms", units::to_millis(act.time));
    finding.threads = threads;
    // A deadlock is cured at the call that waits.
    let site = story.party(1).filter(|_| story.is_deadlock).map_or(act, |waiter| &waiter.act);
    Some(Draft::new(finding, log, site, Times::once(act.time)))
}

/// All the threads of the snapshot, with the parties first.
fn cast(log: &Log, story: &Story) -> Vec<ThreadState> {
    let (snapshot, chief) = (&story.still.snapshot, &story.chief.act);
    let mut all: Vec<_> = threads::all(log, snapshot).into_iter().enumerate().collect();
    let position = |index: usize| story.parties.iter().position(|&party| party == index);
    for (index, thread) in &mut all {
        let only_held_up =
            || !story.is_deadlock || !waits_for(&snapshot.waits[*index], chief, snapshot);
        if position(*index).is_some_and(|position| position > 0) && only_held_up() {
            thread.role = ThreadRole::Victim;
        }
    }
    all.sort_by_key(|(index, _)| position(*index).unwrap_or(usize::MAX));
    all.into_iter().map(|(_, thread)| thread).collect()
}

fn deadlock(story: &Story, threads: &[ThreadState]) -> Finding {
    let (callback, waiter) = (&threads[0], &threads[1]);
    let call = waiter.call.as_deref().unwrap_or_default();
    let finding = Finding::error(
        Kind::Deadlock,
        format!("a host callback does not return, and {call} waits for it"),
    )
    .detail(format!("The callback has run for {}.", units::duration(story.chief.act.time)));
    let holder =
        threads[1..story.parties.len()].iter().find(|thread| thread.holds_interpreter_lock);
    let needs_lock = callback.stack.iter().any(Frame::takes_interpreter_lock);
    match holder {
        Some(holder) if needs_lock => finding
            .detail(format!("It needs Python's interpreter lock, which {} will not release before its call returns.", holder.label()))
            .remedy("Release the interpreter lock around the call (Py_BEGIN_ALLOW_THREADS, `with nogil`), or keep Python out of the callback.")
            .evidence("cause", INTERPRETER_LOCK),
        _ => finding
            .remedy("A callback must not wait for anything that a thread holds while it calls CUDA. Hand its work to a thread of your own.")
            .evidence("cause", "callback"),
    }
}

fn lone(act: &Act, doing: Doing) -> Finding {
    let (call, time) = (act.call, units::duration(act.time));
    let long_wait = |cause, message| {
        Finding::warning(Kind::LongWait, message)
            .detail("The GPU may be busy for good reason.")
            .remedy(SEE_THE_GPU)
            .evidence("cause", cause)
    };
    match doing {
        Doing::Call if call.is_explicit_wait() => long_wait("explicit-wait", format!("{call} has waited for {time}")),
        Doing::Polling => long_wait("polling", format!("{call} has been answering \"not ready\" for {time}")),
        Doing::AwaitingCallback => long_wait("callback-queued", format!("the program has been idle for {time}, with a host callback still queued"))
            .detail("If a kernel has faulted, the callback will never run, and only another call would show that."),
        Doing::Call if call.role().is_startup() => Finding::error(Kind::Hang, format!("{call} has been starting the driver for {time}"))
            .remedy("Without persistence mode start-up is slow, so try a longer --init-timeout. Then run `gpu-streamdiag check`.")
            .evidence("cause", "start-up"),
        Doing::Call => {
            let Reason { why, cure, .. } = blocking::reason(call, false);
            Finding::error(Kind::Hang, format!("{call} has been blocked for {time}")).detail(why).remedy(format!("{SEE_THE_GPU} {cure}")).evidence("cause", "driver-call")
        }
        Doing::Callback => Finding::error(Kind::Hang, format!("a host callback has been running for {time}"))
            .detail("Its stream and all other callbacks wait meanwhile. No thread was seen to wait for it in the driver.")
            .remedy("Keep callbacks short, and hand whatever can block to a thread of your own.")
            .evidence("cause", "callback"),
        Doing::LostCallback => Finding::error(Kind::LostWakeup, "a host function never ran after a device error")
            .detail("The driver drops the queued host functions of a context that has faulted, so whatever sleeps until one runs sleeps for ever.")
            .remedy("Query the stream on a timer while you sleep, or use cuStreamAddCallback, which runs with the error.")
            .evidence("cause", "device-error"),
        Doing::Silence => Finding::warning(Kind::LostWakeup, format!("the program has been silent for {time} since its last host callback returned"))
            .detail("This is only a suspicion: it has made no CUDA call and used next to no processor time, so the callback may have failed to wake it.")
            .remedy("Never sleep on one notification alone: query the stream again on a timer.")
            .evidence("cause", "silence"),
    }
}
