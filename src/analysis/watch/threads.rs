//! Threads as a report shows them.

use crate::abi::Call;
use crate::abi::Code;
use crate::abi::record::{Note, What};
use crate::report::model::{ThreadRole, ThreadState};
use crate::units;
use crate::watch::observed::{Act, Doing, Log, Snapshot, Stack, Wait};

const LAST_CALLS: usize = 6;

fn bare(log: &Log, tid: u32, name: Option<&String>, stack: Option<&Stack>) -> ThreadState {
    ThreadState {
        role: ThreadRole::Bystander,
        pid: log.pid,
        rank: log.rank,
        tid,
        name: stack.and_then(|stack| stack.thread_name.as_ref()).or(name).cloned(),
        call: None,
        blocked_ms: None,
        holds_interpreter_lock: stack.is_some_and(|stack| stack.holds_interpreter_lock),
        location: stack.and_then(Stack::location).cloned(),
        stack: stack.map(|stack| stack.frames.clone()).unwrap_or_default(),
        stack_gap: stack.and_then(|stack| stack.gap.clone()),
        last_calls: Vec::new(),
    }
}

pub fn of(log: &Log, act: &Act, role: ThreadRole) -> ThreadState {
    let thread = bare(log, act.note.tid, act.thread_name.as_ref(), act.stack());
    ThreadState { role, call: Some(act.call.to_string()), ..thread }
}

pub fn blocked(log: &Log, act: &Act, role: ThreadRole) -> ThreadState {
    ThreadState { blocked_ms: Some(units::to_millis(act.time)), ..of(log, act, role) }
}

pub fn waiting(log: &Log, wait: &Wait) -> ThreadState {
    let role = match wait.doing {
        Doing::Callback => ThreadRole::Callback,
        Doing::Polling => ThreadRole::Poller,
        _ => ThreadRole::Caller,
    };
    blocked(log, &wait.act, role)
}

/// Every thread of a snapshot: first one for each of its waits, in their order.
pub fn all(log: &Log, snapshot: &Snapshot) -> Vec<ThreadState> {
    let idle = snapshot.threads.iter().filter_map(|thread| {
        Some(bare(log, thread.tid, thread.name.as_ref(), thread.stack.as_ref()?.get()))
    });
    let holder = snapshot.other_holder.get().into_iter().flatten();
    let holder = holder.map(|(tid, stack)| bare(log, *tid, None, Some(stack)));
    let with_calls = |state: ThreadState| {
        let thread = snapshot.threads.iter().find(|thread| thread.tid == state.tid);
        ThreadState {
            last_calls: thread.map(|thread| last_calls(&thread.recent)).unwrap_or_default(),
            ..state
        }
    };
    snapshot
        .waits
        .iter()
        .map(|wait| waiting(log, wait))
        .chain(idle)
        .chain(holder)
        .map(with_calls)
        .collect()
}

pub fn name_of(note: &Note) -> &'static str {
    match Call::from_number(note.call) {
        Some(call) if note.what != What::CALLBACK => call.name(),
        _ => "host callback",
    }
}

/// Oldest first, with repeats folded: `cuStreamQuery = NOT_READY (x12)`.
fn last_calls(newest_first: &[Note]) -> Vec<String> {
    let runs = newest_first.chunk_by(|a, b| (a.what, a.call, a.code) == (b.what, b.call, b.code));
    let describe = |run: &[Note]| {
        let code = Some(Code(run[0].code)).filter(|&code| code != Code::SUCCESS);
        let code = code.map(|code| format!(" = {}", code.name_or_number())).unwrap_or_default();
        let times = if run.len() > 1 { format!(" (x{})", run.len()) } else { String::new() };
        format!("{}{code}{times}", name_of(&run[0]))
    };
    let mut calls: Vec<_> = runs.take(LAST_CALLS).map(describe).collect();
    calls.reverse();
    calls
}
