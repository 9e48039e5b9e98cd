//! Stream capture, and which calls break it.

use std::cell::Cell;
use std::thread::{self, ThreadId};

use crate::abi::Code;
use crate::config::CONFIG;
use crate::result::Result;
use crate::schedule::Work;
use crate::world::{Id, World};

pub const GLOBAL: u32 = 0;
pub const RELAXED: u32 = 2;

thread_local! {
    /// The mode that `cuThreadExchangeStreamCaptureMode` gave the calling thread.
    pub static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub struct Capture {
    pub id: Id,
    mode: u32,
    thread: ThreadId,
    /// What was captured, or none once the capture is broken.
    pub work: Option<Vec<Work>>,
}

impl Capture {
    pub fn begin(id: Id, mode: u32) -> Self {
        Self { id, mode, thread: thread::current().id(), work: Some(Vec::new()) }
    }

    pub fn add(&mut self, work: Work) -> Result {
        // Only a tool would write a value into a capture, and the graph is then not the program's.
        assert!(
            !CONFIG.is_strict || !matches!(work, Work::WriteValue { .. }),
            "a write was captured"
        );
        self.work.as_mut().ok_or(Code::STREAM_CAPTURE_INVALIDATED)?.push(work);
        Ok(())
    }
}

impl World {
    /// Makes a call that a capture in progress may forbid.
    pub fn unsafe_for_capture(&mut self) -> Result {
        let thread_mode = THREAD_MODE.get();
        self.break_captures(|_, _, capture| {
            if capture.thread == thread::current().id() {
                capture.mode != RELAXED && thread_mode != RELAXED
            } else {
                capture.mode == GLOBAL && thread_mode == GLOBAL
            }
        })
    }

    /// Breaks the captures that `hit` picks by stream and context, and fails if there were any.
    pub fn break_captures(&mut self, hit: impl Fn(Id, Id, &Capture) -> bool) -> Result {
        let mut result = Ok(());
        for (&id, stream) in &mut self.streams {
            if let Some(capture) = &mut stream.capture
                && hit(id, stream.context, capture)
            {
                capture.work = None;
                result = Err(Code::STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        result
    }
}
