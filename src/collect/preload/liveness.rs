//! Whether a process still runs, and how it ended.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::TICK;
use crate::abi::clock;
use crate::abi::record::EXITING;
use crate::evidence::Ending;
use crate::history::Tick;
use crate::system::procfs::Stat;

/// `PIDFD_GET_INFO` for the first 64 bytes of its structure, which Linux has filled in since 6.15.
const GET_INFO: libc::c_ulong = 0xc040_ff0b;
const INFO_EXIT: u32 = 8;

pub struct Liveness {
    pid: u32,
    pub started: Option<u64>,
    pidfd: Option<OwnedFd>,
    finished_calls: u64,
    cpu: Duration,
}

pub struct Running {
    pub is_stopped: bool,
    /// It is out of date while the process finishes calls.
    pub cpu: Duration,
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or(Self::Killed(status.signal()), Self::Exited)
    }
}

impl Liveness {
    pub fn of(pid: u32) -> Self {
        let pidfd =
            Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let started = Stat::of(pid).map(|stat| stat.started);
        Self { pid, started, pidfd, finished_calls: 0, cpu: Duration::ZERO }
    }

    /// The state of a process that runs, or how it ended. `exit` is what the shim saw of that.
    ///
    /// Reading `/proc` costs more with each thread. That is left out for a process that has just
    /// finished a call, so its stop is seen one tick later.
    pub fn check(
        &mut self,
        tick: Tick,
        finished_calls: u64,
        exit: impl Fn() -> u32,
    ) -> Result<Running, Ending> {
        let has_called =
            std::mem::replace(&mut self.finished_calls, finished_calls) != finished_calls;
        let is_on_time = clock::between(tick.last_ns, tick.now_ns) < 2 * TICK;
        if has_called && is_on_time && self.is_known_alive() {
            return Ok(Running { is_stopped: false, cpu: self.cpu });
        }
        let status = match Stat::of(self.pid).filter(|stat| Some(stat.started) == self.started) {
            Some(Stat { is_alive: true, is_stopped, cpu, .. }) => {
                self.cpu = cpu;
                return Ok(Running { is_stopped, cpu });
            }
            // The status reads as zero for a process that may not be read.
            Some(zombie) => Some(zombie.status).filter(|&status| status != 0),
            None => self.reaped_status(),
        };
        Err(match (status, exit()) {
            (Some(status), _) => ExitStatus::from_raw(status).into(),
            (None, exit) if exit & EXITING != 0 => Ending::Exited((exit & !EXITING) as i32),
            (None, _) if Stat::of(self.pid).is_some_and(|stat| stat.has_ended) => Ending::Exited(0),
            (None, _) => Ending::Killed(None),
        })
    }

    fn is_known_alive(&self) -> bool {
        self.pidfd.as_ref().is_some_and(|pidfd| {
            poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
        })
    }

    fn reaped_status(&self) -> Option<i32> {
        let mut info = [0u32; 16];
        info[0] = INFO_EXIT;
        // SAFETY: the request has the size of the buffer in it.
        let result = unsafe { libc::ioctl(self.pidfd.as_ref()?.as_raw_fd(), GET_INFO, &mut info) };
        (result == 0 && info[0] & INFO_EXIT != 0).then_some(info[15] as i32)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::{Signal, WaitId, WaitIdOptions, kill_process, waitid};

    use super::*;

    #[test]
    fn a_process_that_has_just_called_is_seen_to_end_at_once_and_to_stop_a_tick_later() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let (pid, mut liveness) = (Pid::from_child(&child), Liveness::of(child.id()));
        let send = |signal, awaited| {
            kill_process(pid, signal).unwrap();
            waitid(WaitId::Pid(pid), awaited | WaitIdOptions::NOWAIT).unwrap();
        };
        let has_pidfd = liveness.pidfd.is_some();
        let mut is_stopped = |ticks: u32, finished_calls| {
            let tick =
                Tick { last_ns: 0, now_ns: clock::nanos(ticks * TICK), was_suspended: false };
            liveness.check(tick, finished_calls, || 0).map(|running| running.is_stopped)
        };
        send(Signal::STOP, WaitIdOptions::STOPPED);
        let [after_a_call, after_none, when_late] =
            [is_stopped(1, 1), is_stopped(1, 1), is_stopped(50, 2)];
        send(Signal::KILL, WaitIdOptions::EXITED);
        assert_eq!([after_a_call, after_none, when_late], [Ok(!has_pidfd), Ok(true), Ok(true)]);
        assert_eq!(is_stopped(1, 3), Err(Ending::Killed(Some(libc::SIGKILL))));
        child.wait().unwrap();
    }
}
