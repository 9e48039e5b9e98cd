//! The time that a program spent in the driver, and its threads' stacks.

use std::fmt;
use std::path::Path;

use super::Block;
use crate::report::model::{
    CallTime, Frame, Language, Origin, ThreadRole, ThreadState, WatchMeasurements, WatchSettings,
};
use crate::units;

const MOST_CALLS: usize = 12;
const MOST_SITES: usize = 5;
const MOST_PROCESSES: usize = 16;
/// A longer run of a library's frames is shown by its two ends.
const LONGEST_RUN: usize = 6;
const LONGEST_NAME: usize = 100;

pub fn blocks(settings: &WatchSettings, seen: &WatchMeasurements) -> Vec<Block> {
    let mut blocks = vec![Block::Line(format!("Program: {}", settings.program.join(" ")))];
    let mut section = |title: &str, table: Block, rows: usize, shown: usize| {
        if rows > 0 {
            blocks.extend([Block::Heading(title.into()), table]);
        }
        if rows > shown {
            blocks.push(Block::Line(format!("The JSON has {} more.", rows - shown)));
        }
    };
    let times = |time: &CallTime| {
        let [total, max] = [time.total_ms, time.max_ms].map(units::millis);
        [time.call.clone(), units::count(time.count), total, max]
    };

    if seen.processes.len() > 1 {
        let rows = seen.processes.iter().take(MOST_PROCESSES).map(|process| {
            let name = process_name(process.pid, process.rank);
            [name, units::count(process.calls), shortened(&process.command)]
        });
        let table = Block::table(["process", ">calls", "command"], rows);
        section("Processes", table, seen.processes.len(), MOST_PROCESSES);
    }
    let rows = seen.calls.iter().take(MOST_CALLS).chain(&seen.callbacks).map(times);
    let table = Block::table(["call", ">count", ">total", ">max"], rows);
    section("Time blocked, by call", table, seen.calls.len(), MOST_CALLS);

    let rows = seen.sites.iter().take(MOST_SITES).map(|site| {
        let [call, count, total, max] = times(&site.time);
        [call, count, total, max, site.location.as_ref().map_or("unknown".into(), Frame::short)]
    });
    let table = Block::table(["call", ">slow calls", ">total", ">max", "where"], rows);
    section("Worst call sites", table, seen.sites.len(), MOST_SITES);

    let rows = seen.unfinished.iter().map(|thread| {
        let place = thread.location.as_ref().map(Frame::short).unwrap_or_default();
        [thread.identity(), thread.activity(), place]
    });
    section(
        "Unfinished at the end",
        Block::table(["thread", "doing", "where"], rows),
        seen.unfinished.len(),
        usize::MAX,
    );
    blocks
}

pub fn summary(seen: &WatchMeasurements) -> String {
    let calls = units::counted(
        seen.calls.iter().map(|call| call.count).fold(0, u64::saturating_add),
        "call",
    );
    match seen.exit_code {
        Some(code @ 1..) => format!("the program itself exited {code}, {calls}"),
        _ => calls,
    }
}

/// `process 4711`, or `rank 3 (process 4711)`.
pub fn process_name(pid: u32, rank: Option<u32>) -> String {
    rank.map_or(format!("process {pid}"), |rank| format!("rank {rank} (process {pid})"))
}

/// A thread in lines: who it is, the program's own frame, and the stack.
pub fn thread_lines(thread: &ThreadState) -> Vec<String> {
    let mut lines = Vec::new();
    let lead = thread.location.iter().filter(|frame| frame.is_telling() || thread.stack.len() == 1);
    lines.extend(lead.map(|frame| format!("at {frame}")));
    if thread.stack.len() > 1 {
        lines.extend(stack_lines(&thread.stack).into_iter().map(|line| format!("  {line}")));
    }
    lines.extend(thread.stack_gap.iter().map(|gap| format!("({gap})")));
    if !thread.last_calls.is_empty() {
        lines.push(format!("last calls: {}", thread.last_calls.join(", ")));
    }
    [thread.to_string()].into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

fn stack_lines(stack: &[Frame]) -> Vec<String> {
    // What lies beyond the program's outermost frame only started the process or the thread.
    let end = stack.iter().rposition(|frame| frame.origin == Origin::User && frame.line.is_some());
    let shown = &stack[..end.map_or(stack.len(), |end| end + 1)];
    let runs = shown.chunk_by(|a, b| (a.origin, a.language) == (b.origin, b.language));
    let each = |frames: &[Frame]| frames.iter().map(Frame::to_string).collect::<Vec<_>>();
    let fold = |run: &[Frame]| match run[0].origin {
        Origin::Interpreter => {
            let waits = if run.iter().any(Frame::takes_interpreter_lock) {
                ", waiting for the interpreter lock"
            } else {
                ""
            };
            vec![format!("... {}{waits}", units::counted(run.len() as u64, "interpreter frame"))]
        }
        Origin::Library if run.len() > LONGEST_RUN => {
            let hidden = vec![format!("... {} more library frames", run.len() - 4)];
            [each(&run[..2]), hidden, each(&run[run.len() - 2..])].concat()
        }
        _ => each(run),
    };
    runs.flat_map(fold).collect()
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

impl Frame {
    /// `train.py:12`, or else the function or the address.
    pub fn short(&self) -> String {
        match (&self.file, self.line, &self.function) {
            (Some(file), Some(line), _) => format!("{}:{line}", file_name(file)),
            (.., Some(function)) => shortened(function),
            _ => self.to_string(),
        }
    }

    /// Whether the program's author is likely to know the place.
    pub fn is_telling(&self) -> bool {
        self.origin == Origin::User || self.language == Language::Python
    }

    pub fn takes_interpreter_lock(&self) -> bool {
        const TAKERS: [&str; 4] =
            ["take_gil", "PyGILState_Ensure", "PyEval_RestoreThread", "PyEval_AcquireThread"];
        self.language == Language::Native
            && self.function.as_deref().is_some_and(|function| TAKERS.contains(&function))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => write!(f, "{file}:{line}")?,
            (Some(file), None, None) => f.write_str(file)?,
            (.., module) => {
                let module = module.as_deref().map_or("?", file_name);
                write!(f, "{module}+{:#x}", self.address.unwrap_or(0))?;
            }
        }
        self.function.iter().try_for_each(|function| write!(f, " in {}", shortened(function)))
    }
}

impl ThreadState {
    /// `thread 4712 "loader"`.
    pub fn label(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" \"{name}\"")).unwrap_or_default();
        format!("thread {}{name}", self.tid)
    }

    fn identity(&self) -> String {
        format!("{} of {}", self.label(), process_name(self.pid, self.rank))
    }

    fn activity(&self) -> String {
        let call = self.call.as_deref().unwrap_or("a call");
        let doing = match self.role {
            ThreadRole::Caller => format!("in {call}"),
            ThreadRole::Victim => format!("victim, in {call}"),
            ThreadRole::Callback => format!("in a host callback from {call}"),
            ThreadRole::Poller => format!("polling with {call}"),
            ThreadRole::Capturer => format!("capturing since {call}"),
            ThreadRole::Predecessor => format!("earlier, in {call}"),
            ThreadRole::Bystander => "outside the driver".into(),
        };
        let time = self.blocked_ms.map(|time| format!(" for {}", units::millis(time)));
        let lock = if self.holds_interpreter_lock { ", holding the interpreter lock" } else { "" };
        format!("{doing}{}{lock}", time.unwrap_or_default())
    }
}

impl fmt::Display for ThreadState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.identity(), self.activity())
    }
}
