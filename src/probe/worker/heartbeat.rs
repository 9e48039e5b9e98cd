//! The worker's one thread that never enters the driver.
//!
//! It publishes the worker's clocks, mirrors the kernels' progress into the
//! record, and notices when the process has been suspended.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::abi::clock;
use crate::probe::record::{Clocks, Header};

const PERIOD: Duration = Duration::from_millis(20);
/// A cgroup freeze sends no signal, and shows only as a gap this long between beats.
const FREEZE: Duration = Duration::from_secs(1);

pub struct Heartbeat(Mutex<State>);

struct State {
    beat_ns: u64,
    resumed_ns: u64,
    suspended_ns: u64,
}

impl Heartbeat {
    /// Must run before any other thread starts, so that they all inherit the signal mask.
    pub fn start(header: &'static Header) -> io::Result<&'static Self> {
        // A blocked SIGCONT still resumes the process, and stays pending for whichever thread
        // looks first. A handler could run after a measuring thread had judged its round.
        // SAFETY: the set is initialized, and the old mask is not asked for.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &only_sigcont(), std::ptr::null_mut()) };

        let state = State { beat_ns: clock::now_ns(), resumed_ns: 0, suspended_ns: 0 };
        let heartbeat: &Self = Box::leak(Box::new(Self(Mutex::new(state))));
        thread::Builder::new().name("heartbeat".into()).spawn(move || {
            loop {
                header.publish(heartbeat.clocks());
                for slot in &header.slots {
                    // SAFETY: this is the worker, whose threads occupy the slots.
                    unsafe { slot.mirror_kernel() };
                }
                thread::sleep(PERIOD);
            }
        })?;
        Ok(heartbeat)
    }

    pub fn clocks(&self) -> Clocks {
        let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        self.look(|state, now_ns| {
            state.beat_ns = now_ns;
            Clocks { now_ns, cpu_ns: clock::nanos(cpu), suspended_ns: state.suspended_ns }
        })
    }

    /// Whether the process was suspended at any time since `since_ns`.
    pub fn suspended_since(&self, since_ns: u64) -> bool {
        self.look(|state, _| state.resumed_ns >= since_ns)
    }

    fn look<T>(&self, read: impl FnOnce(&mut State, u64) -> T) -> T {
        let mut state = self.0.lock().expect("no reader panics");
        let mut now_ns = clock::now_ns();
        if take_sigcont() || clock::between(state.beat_ns, now_ns) >= FREEZE {
            now_ns = clock::now_ns();
            state.suspended_ns += now_ns - state.beat_ns;
            (state.beat_ns, state.resumed_ns) = (now_ns, now_ns);
        }
        read(&mut state, now_ns)
    }
}

fn only_sigcont() -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initializes the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCONT);
        set.assume_init()
    }
}

fn take_sigcont() -> bool {
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both references are live, and the signal's details are not asked for.
    unsafe { libc::sigtimedwait(&only_sigcont(), std::ptr::null_mut(), &at_once) == libc::SIGCONT }
}
