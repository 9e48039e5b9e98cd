//! Threads as a report shows them.

use std::collections::HashMap;

use crate::abi::Code;
use crate::evidence::{
    CallRun, CallSpan, Process, ProcessState, StackId, Stacks, Thread, Wait, WaitKind,
};
use crate::report::model::{ThreadRole, ThreadState};
use crate::units;

/// Up to this many, each thread has an entry of its own.
const MOST_UNFOLDED: usize = 64;

fn bare(
    pid: u32,
    rank: Option<u32>,
    tid: u32,
    stacks: &Stacks,
    stack: Option<StackId>,
) -> ThreadState {
    ThreadState {
        role: ThreadRole::Bystander,
        pid,
        rank,
        tid,
        name: None,
        call: None,
        blocked_ms: None,
        holds_interpreter_lock: false,
        location: stacks.location(stack).cloned(),
        stack: stacks.frames(stack).cloned().collect(),
        stack_gap: None,
        last_calls: Vec::new(),
        alike: Vec::new(),
    }
}

/// The thread that made a call, with the stack of that call.
pub fn caller(process: &Process, call: &CallSpan, role: ThreadRole) -> ThreadState {
    let thread = bare(process.pid, process.rank, call.tid, &process.stacks, call.stack);
    let name = process.thread_name(call.tid).cloned();
    ThreadState { role, name, call: Some(call.call.to_string()), ..thread }
}

pub fn blocked(process: &Process, call: &CallSpan, role: ThreadRole) -> ThreadState {
    ThreadState { blocked_ms: Some(units::to_millis(call.time)), ..caller(process, call, role) }
}

pub fn waiting(process: &Process, wait: &Wait) -> ThreadState {
    let role = match wait.kind {
        WaitKind::Callback => ThreadRole::Callback,
        WaitKind::Polling => ThreadRole::Poller,
        _ => ThreadRole::Caller,
    };
    blocked(process, &wait.span, role)
}

/// A thread of a snapshot.
pub fn of(state: &ProcessState, thread: &Thread) -> ThreadState {
    let span = thread.callback.as_ref().or(thread.call.as_ref());
    ThreadState {
        role: match (&thread.callback, &thread.call) {
            (Some(_), _) => ThreadRole::Callback,
            (None, Some(_)) if thread.is_polling => ThreadRole::Poller,
            (None, Some(_)) => ThreadRole::Caller,
            (None, None) => ThreadRole::Bystander,
        },
        name: thread.name.clone(),
        call: span.map(|span| span.call.to_string()),
        blocked_ms: span.map(|span| units::to_millis(span.time)),
        holds_interpreter_lock: thread.holds_gil,
        stack_gap: thread.stack_gap.clone(),
        last_calls: thread.last_calls.iter().map(describe).collect(),
        ..bare(state.pid, state.rank, thread.tid, &state.stacks, thread.stack)
    }
}

/// The threads of a process that have called CUDA, or that run the program's own code.
pub fn all(state: &ProcessState) -> impl Iterator<Item = ThreadState> {
    let is_telling = |thread: &Thread| {
        state.stacks.location(thread.stack).is_some_and(|place| place.is_telling())
    };
    state
        .threads
        .iter()
        .filter(move |thread| thread.uses_cuda || is_telling(thread))
        .map(|thread| of(state, thread))
}

/// Keeps a report of a great many threads small, by listing those that are alike under the first.
pub fn fold(threads: Vec<ThreadState>) -> Vec<ThreadState> {
    if threads.len() <= MOST_UNFOLDED {
        return threads;
    }
    let (mut folded, mut indices) = (Vec::<ThreadState>::new(), HashMap::new());
    for thread in threads {
        let key = (
            thread.pid,
            thread.role,
            thread.call.clone(),
            thread.holds_interpreter_lock,
            thread.stack.clone(),
        );
        match *indices.entry(key).or_insert(folded.len()) {
            index if index < folded.len() => folded[index].alike.push(thread.tid),
            _ => folded.push(thread),
        }
    }
    folded
}

/// `cuStreamQuery = NOT_READY (x12)`.
fn describe(&CallRun { call, code, count }: &CallRun) -> String {
    let code =
        if code == Code::SUCCESS { String::new() } else { format!(" = {}", code.name_or_number()) };
    let times = if count > 1 { format!(" (x{count})") } else { String::new() };
    format!("{}{code}{times}", call.map_or("host callback", |call| call.name()))
}
