//! When an injected fault strikes, and what it does to a host call.

use std::thread;
use std::time::{Duration, Instant};

use crate::abi::scenario::Scenario;
use crate::capture::{RELAXED, THREAD_MODE};
use crate::config::CONFIG;
use crate::engine::Driver;
use crate::kernel::{Kernel, Program};

const REPEATED_STALLS: u64 = 5;
/// How long another process has the GPU before it is our turn.
const TIME_SLICE: Duration = Duration::from_micros(2400);
const SIGSEGV: i32 = 11;
const SIG_DFL: usize = 0;
const PR_SET_DUMPABLE: i32 = 4;

unsafe extern "C" {
    safe fn raise(signal: i32) -> i32;
    fn signal(signal: i32, handler: usize) -> usize;
    fn prctl(option: i32, ...) -> i32;
}

#[derive(Default)]
pub struct Faults {
    launches: u64,
    /// A fault that waits for the next call that it suits.
    armed: Option<Scenario>,
    /// Whether the last launch was a warm-up, which nobody times.
    is_warming_up: bool,
}

impl Faults {
    /// Counts a launch, and plants the fault if its turn has come.
    pub fn on_launch(&mut self, scenario: Scenario, kernel: &mut Kernel) {
        if scenario == Scenario::GpuShared {
            kernel.not_before = Some(Instant::now() + TIME_SLICE);
        }
        self.is_warming_up = kernel.ticket == 0;
        if self.is_warming_up {
            return;
        }
        if scenario == Scenario::EarlyElapsed && kernel.program == Program::Stamp {
            // Events must stay incomplete for long enough to be asked about.
            kernel.length = kernel.length.max(Duration::from_millis(50));
        }
        self.launches += 1;
        let count = if scenario == Scenario::RepeatedStall { REPEATED_STALLS } else { 1 };
        if (CONFIG.fault_at..CONFIG.fault_at + count).contains(&self.launches) {
            kernel.fault = Some(scenario);
            self.armed = Some(scenario);
        }
    }

    /// Disarms the fault and returns it, if it is one of `suitable`.
    pub fn take(&mut self, suitable: &[Scenario]) -> Option<Scenario> {
        let would_go_unseen = self.is_warming_up && self.armed == Some(Scenario::LateWakeup);
        self.armed.take_if(|armed| suitable.contains(armed) && !would_go_unseen)
    }
}

impl Driver {
    /// Stalls, hangs or crashes the calling thread, if such a fault is armed.
    pub fn suffer_host_fault(&mut self) {
        use Scenario::{Crash, Hang, RepeatedStall, Stall};
        // The shim asks about streams in relaxed mode, and the fault is meant for the program.
        if THREAD_MODE.get() == RELAXED {
            return;
        }
        match self.faults.take(&[Stall, RepeatedStall, Hang, Crash]) {
            Some(Hang) => self.unlocked(hang),
            Some(Crash) => crash(),
            Some(_) => self.unlocked(|| thread::sleep(CONFIG.stall)),
            None => {}
        }
    }
}

pub fn hang() {
    loop {
        thread::park();
    }
}

fn crash() {
    // SAFETY: both take plain integers. They leave no core file and no handler in the way.
    unsafe {
        prctl(PR_SET_DUMPABLE, 0usize);
        signal(SIGSEGV, SIG_DFL);
    }
    raise(SIGSEGV);
}
