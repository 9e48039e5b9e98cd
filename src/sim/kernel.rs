//! The kernels of `kernels/streamdiag.cu`, on the host.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::abi::Code;
use crate::abi::scenario::Scenario;
use crate::config::CONFIG;

/// No CUDA release defines this one.
const UNDEFINED_CODE: Code = Code(12345);
/// Word offsets in `LatchCell`.
const RELEASE: usize = 0;
const STARTED: usize = 16;
const ENDED: usize = 17;
/// Word offsets in `StampCell`.
const BEGAN_NS: usize = 0;
const ENDED_NS: usize = 1;
const TICKET: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Latch,
    Stamp,
    Fault,
}

impl Program {
    /// Any name that has one of the three in it will do, so that launches can be told apart.
    pub fn named(name: &str) -> Option<Self> {
        let programs = [("latch", Self::Latch), ("stamp", Self::Stamp), ("fault", Self::Fault)];
        programs.into_iter().find(|(part, _)| name.contains(part)).map(|(_, program)| program)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Running,
    Finished,
    Failed(Code),
}

#[derive(Clone)]
pub struct Kernel {
    pub program: Program,
    pub ticket: u64,
    /// A latch's timeout, or a stamp's work.
    pub length: Duration,
    pub fault: Option<Scenario>,
    pub not_before: Option<Instant>,
    cell: usize,
    began: Option<Instant>,
}

impl Kernel {
    pub fn new(program: Program, [cell, ticket, length_ns]: [u64; 3]) -> Self {
        let length = Duration::from_nanos(length_ns);
        Self {
            program,
            ticket,
            length,
            fault: None,
            not_before: None,
            cell: cell as usize,
            began: None,
        }
    }

    /// Does whatever the kernel would have done by now.
    pub fn run(&mut self) -> Progress {
        let fault = self.fault;
        match fault {
            _ if self.program == Program::Fault => return Progress::Failed(Code::LAUNCH_FAILED),
            Some(Scenario::DeviceError) => return Progress::Failed(Code::LAUNCH_FAILED),
            Some(Scenario::UnknownCode) => return Progress::Failed(UNDEFINED_CODE),
            Some(Scenario::NoStart) => return Progress::Running,
            _ if self.not_before.is_some_and(|turn| Instant::now() < turn) => {
                return Progress::Running;
            }
            _ => {}
        }
        let began = *self.began.get_or_insert_with(Instant::now);
        let time_is_up = began.elapsed() >= self.length;
        let (result, value, over) = if self.program == Program::Latch {
            self.word(STARTED).store(self.ticket, SeqCst);
            let released = self.word(RELEASE).load(SeqCst) >= self.ticket;
            (ENDED, 2 * self.ticket + u64::from(!released), released || time_is_up)
        } else {
            (TICKET, self.ticket, time_is_up)
        };
        if over && fault == Some(Scenario::SlowRelease) {
            (self.fault, self.not_before) = (None, Some(Instant::now() + CONFIG.stall));
            return Progress::Running;
        }
        if !over || fault == Some(Scenario::GpuHang) {
            return Progress::Running;
        }
        if self.program == Program::Stamp {
            self.word(BEGAN_NS).store(device_clock(began), SeqCst);
            self.word(ENDED_NS).store(device_clock(began + self.length), SeqCst);
        }
        if fault != Some(Scenario::StaleResult) {
            self.word(result).store(value, SeqCst);
        }
        Progress::Finished
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: the launch passed the address of a cell that outlives the kernel.
        unsafe { &*(self.cell as *const AtomicU64).add(index) }
    }
}

/// Like a real device's clock, this one has an origin of its own.
fn device_clock(at: Instant) -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    1_000_000_000_000_000_000 + at.duration_since(*ORIGIN).as_nanos() as u64
}
