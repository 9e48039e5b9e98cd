//! Stacks, read from outside the program.
//!
//! One thread reads, which is urgent, and another looks up names, which can take seconds. Neither
//! can hold up the supervisor.

mod interleave;
mod python;
mod reader;
mod registers;
mod symbols;
mod unwind;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::thread;

use super::area::Area;
use super::observed::{Later, Stack};
use crate::abi::record::Note;

/// With this many stacks on their way, those that are only nice to have are not asked for.
const MOST_IN_HAND: usize = 64;

/// Where a thread is, which decides how its stack can be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    InCall,
    InCallback,
    Polling,
    Outside,
}

pub struct Target {
    whereabouts: Whereabouts,
    /// What the thread is doing, or did last.
    note: Note,
    pub stack: Later<Stack>,
}

impl Target {
    pub fn new(whereabouts: Whereabouts, note: Note) -> Self {
        Self { whereabouts, note, stack: Later::default() }
    }
}

struct Order {
    pid: u32,
    area: Arc<Area>,
    targets: Vec<Target>,
    other_holder: Later<Option<(u32, Stack)>>,
}

enum Request {
    Prepare(u32),
    Read(Order),
    Forget(u32),
}

pub struct Stacks {
    requests: Sender<Request>,
    in_hand: Arc<AtomicUsize>,
}

impl Stacks {
    pub fn start() -> io::Result<Self> {
        let ((requests, to_read), (readings, to_name)) = (mpsc::channel(), mpsc::channel());
        let in_hand = Arc::new(AtomicUsize::new(0));
        let done = in_hand.clone();
        thread::Builder::new()
            .name("read-stacks".into())
            .spawn(move || reader::serve(to_read, readings))?;
        thread::Builder::new().name("name-stacks".into()).spawn(move || {
            let mut symbols = symbols::Symbols::default();
            for reading in to_name {
                interleave::deliver(reading, &mut symbols);
                done.fetch_sub(1, Relaxed);
            }
        })?;
        Ok(Self { requests, in_hand })
    }

    /// Gets the slow part of reading a process's first stack out of the way.
    pub fn prepare(&self, pid: u32) {
        self.send(Request::Prepare(pid));
    }

    pub fn forget(&self, pid: u32) {
        self.send(Request::Forget(pid));
    }

    pub fn read(
        &self,
        pid: u32,
        area: &Arc<Area>,
        targets: Vec<Target>,
        other_holder: Later<Option<(u32, Stack)>>,
    ) {
        self.in_hand.fetch_add(1, Relaxed);
        self.send(Request::Read(Order { pid, area: area.clone(), targets, other_holder }));
    }

    /// Reads the stack of a call, unless too many are on their way already.
    pub fn read_call(&self, pid: u32, area: &Arc<Area>, note: Note) -> Option<Later<Stack>> {
        (self.in_hand.load(Relaxed) < MOST_IN_HAND).then(|| {
            let target = Target::new(Whereabouts::InCall, note);
            let stack = target.stack.clone();
            self.read(pid, area, vec![target], Later::default());
            stack
        })
    }

    pub fn is_idle(&self) -> bool {
        self.in_hand.load(Relaxed) == 0
    }

    fn send(&self, request: Request) {
        // If the reader has died, reports go out without stacks once their patience ends.
        let _ = self.requests.send(request);
    }
}
