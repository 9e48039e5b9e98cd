//! Whether a process still runs, and how it ended.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::abi::record::EXITING;
use crate::evidence::Ending;
use crate::system::procfs::Stat;

/// `PIDFD_GET_INFO` for the first 64 bytes of its structure, which Linux has filled in since 6.15.
const GET_INFO: libc::c_ulong = 0xc040_ff0b;
const INFO_EXIT: u32 = 8;

pub struct Liveness {
    pid: u32,
    pub started: Option<u64>,
    pidfd: Option<OwnedFd>,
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
        Self { pid, started: Stat::of(pid).map(|stat| stat.started), pidfd }
    }

    /// The state of a process that runs, or how it ended. `exit` is what the shim saw of that.
    pub fn check(&self, exit: impl Fn() -> u32) -> Result<Stat, Ending> {
        let status = match Stat::of(self.pid).filter(|stat| Some(stat.started) == self.started) {
            Some(stat) if stat.is_alive => return Ok(stat),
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

    fn reaped_status(&self) -> Option<i32> {
        let mut info = [0u32; 16];
        info[0] = INFO_EXIT;
        // SAFETY: the request has the size of the buffer in it.
        let result = unsafe { libc::ioctl(self.pidfd.as_ref()?.as_raw_fd(), GET_INFO, &mut info) };
        (result == 0 && info[0] & INFO_EXIT != 0).then_some(info[15] as i32)
    }
}
