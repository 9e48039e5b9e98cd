//! Threads and their stacks, in lines.

use std::collections::HashMap;

use crate::evidence::{Frame, Origin};
use crate::report::model::{ThreadRole, ThreadState, process_name};
use crate::units;

/// A longer run of a library's frames is shown by its two ends.
const LONGEST_RUN: usize = 6;
const SHORT_STACK: usize = 4;

/// How much of a stack is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The program's own innermost frames.
    Short,
    /// Every frame that has a name.
    Named,
    Full,
}

/// Threads that are in the same state, with the same stack.
pub struct Group<'a> {
    pub first: &'a ThreadState,
    pub count: usize,
}

pub fn groups(threads: &[ThreadState]) -> Vec<Group<'_>> {
    let (mut groups, mut indices) = (Vec::<Group>::new(), HashMap::new());
    for thread in threads {
        let stack: Vec<_> = thread.stack.iter().map(Frame::key).collect();
        let key = (thread.role, &thread.call, thread.holds_interpreter_lock, stack);
        let count = 1 + thread.alike.len();
        match *indices.entry(key).or_insert(groups.len()) {
            index if index < groups.len() => groups[index].count += count,
            _ => groups.push(Group { first: thread, count }),
        }
    }
    groups
}

impl Group<'_> {
    /// Who they are, and then the stack.
    pub fn lines(&self, detail: Detail) -> Vec<String> {
        let thread = self.first;
        let mut lines = match detail {
            Detail::Short => short_stack(thread),
            _ => whole_stack(&thread.stack, detail),
        };
        lines.extend(thread.stack_gap.iter().map(|gap| format!("({gap})")));
        if !thread.last_calls.is_empty() && detail != Detail::Short {
            lines.push(format!("last calls: {}", thread.last_calls.join(", ")));
        }
        let others = (self.count > 1)
            .then(|| format!(" and {} like it", units::count(self.count as u64 - 1)));
        let title =
            format!("{}{}: {}", thread.identity(), others.unwrap_or_default(), thread.activity());
        [title].into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
    }
}

fn has_name(frame: &&Frame) -> bool {
    frame.function.is_some() || frame.line.is_some()
}

fn short_stack(thread: &ThreadState) -> Vec<String> {
    let mut own: Vec<_> =
        thread.stack.iter().filter(|frame| frame.origin == Origin::User).collect();
    if own.is_empty() {
        own.extend(thread.location.iter().filter(has_name));
    }
    let lead = |index| if index == 0 { "at" } else { "from" };
    own.iter()
        .take(SHORT_STACK)
        .enumerate()
        .map(|(index, frame)| format!("{} {frame}", lead(index)))
        .collect()
}

fn whole_stack(stack: &[Frame], detail: Detail) -> Vec<String> {
    // What lies beyond the program's outermost frame only started the process or the thread.
    let end = stack.iter().rposition(|frame| frame.origin == Origin::User && frame.line.is_some());
    let shown = stack[..end.map_or(stack.len(), |end| end + 1)].iter();
    let shown: Vec<_> = shown.filter(|frame| detail == Detail::Full || has_name(frame)).collect();
    let each = |frames: &[&Frame]| frames.iter().map(|frame| frame.to_string()).collect::<Vec<_>>();
    let fold = |run: &[&Frame]| match run[0].origin {
        Origin::Interpreter => {
            let waits = if run.iter().any(|frame| frame.takes_gil()) {
                ", waiting for the GIL"
            } else {
                ""
            };
            vec![format!("... {}{waits}", units::counted(run.len() as u64, "interpreter frame"))]
        }
        Origin::Library if run.len() > LONGEST_RUN && detail != Detail::Full => {
            let hidden = vec![format!("... {} more library frames", run.len() - 4)];
            [each(&run[..2]), hidden, each(&run[run.len() - 2..])].concat()
        }
        _ => each(run),
    };
    shown.chunk_by(|a, b| (a.origin, a.language) == (b.origin, b.language)).flat_map(fold).collect()
}

impl ThreadState {
    pub(super) fn identity(&self) -> String {
        format!("{} of {}", self.label(), process_name(self.pid, self.rank))
    }

    pub(super) fn activity(&self) -> String {
        let call = self.call.as_deref().unwrap_or("a call");
        let doing = match self.role {
            ThreadRole::Caller => format!("in {call}"),
            ThreadRole::Victim => format!("victim, in {call}"),
            ThreadRole::Callback => "in a host callback".into(),
            ThreadRole::Poller => format!("polling with {call}"),
            ThreadRole::Capturer => format!("capturing since {call}"),
            ThreadRole::Predecessor => format!("earlier, in {call}"),
            ThreadRole::Bystander => "outside the driver".into(),
        };
        let time = self.blocked_ms.map(|time| format!(" for {}", units::millis(time)));
        let lock = if self.holds_interpreter_lock { ", holding the GIL" } else { "" };
        format!("{doing}{}{lock}", time.unwrap_or_default())
    }
}
