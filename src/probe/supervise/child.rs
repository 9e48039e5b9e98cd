//! One worker process: starting it, hearing from it, ending it.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};

use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};

use super::signals;
use crate::cuda::DRIVER_LIBRARY;
use crate::probe::record::Record;
use crate::probe::worker;
use crate::probe::worker::protocol::{Assignment, Job, Message};
use crate::system::procfs::Stat;
use crate::system::simulation::{self, Simulation};

/// How much of a worker's own output is kept, to show if it dies.
const OUTPUT_KEPT: usize = 600;
/// The most to read in one tick, so that a talkative worker cannot hold up the deadlines.
const READ_LIMIT: u64 = 1 << 20;

pub struct Child {
    process: process::Child,
    record: Record,
    socket: UnixStream,
    unparsed: Vec<u8>,
    output: PipeReader,
    last_output: Vec<u8>,
}

impl Child {
    /// Call this on the main thread: the worker is killed when the thread that started it ends.
    pub fn spawn(job: Job, simulation: Option<&Simulation>) -> io::Result<Self> {
        let rings = job.soaks().map(|(_, plan)| plan.threads).max().unwrap_or(0);
        let (record, record_file) = Record::create(rings)?;
        let (mut socket, workers_socket) = UnixStream::pair()?;
        // A worker that cannot be killed must not hold a script's pipes open.
        let (output, workers_output) = io::pipe()?;

        // This names the running program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(env!("CARGO_PKG_NAME")).arg(worker::ARGUMENT);
        command
            .stdin(OwnedFd::from(workers_socket))
            .stdout(workers_output.try_clone()?)
            .stderr(workers_output);
        for (name, value) in &job.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let stand_in = simulation
            .map(|simulation| simulation.configure(&mut command))
            .map(|()| simulation::library())
            .transpose()?;
        let library = stand_in
            .as_ref()
            .map_or(DRIVER_LIBRARY.into(), |file| format!("/proc/self/fd/{}", file.as_raw_fd()));

        let inherited: Vec<_> =
            stand_in.iter().chain([&record_file]).map(File::as_raw_fd).collect();
        let supervisor = getpid();
        // SAFETY: the closure makes only system calls, which are safe after a fork.
        unsafe { command.pre_exec(move || bind_to(supervisor, &inherited)) };

        // The socket's buffer takes the whole assignment, so this cannot block.
        let assignment = Assignment { job, library, record_fd: record_file.as_raw_fd() };
        socket.write_all(format!("{}\n", serde_json::to_string(&assignment)?).as_bytes())?;
        socket.set_nonblocking(true)?;
        ioctl_fionbio(&output, true)?;
        let process = command.spawn()?;
        tracing::debug!(pid = process.id(), job = ?assignment.job, "started a worker");
        Ok(Self { process, record, socket, unparsed: Vec::new(), output, last_output: Vec::new() })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The messages that have arrived whole since the last call.
    pub fn messages(&mut self) -> io::Result<Vec<Message>> {
        let kept = self.last_output.len();
        read_available(&self.output, &mut self.last_output)?;
        for line in String::from_utf8_lossy(&self.last_output[kept..]).lines() {
            tracing::debug!(pid = self.id(), line, "the worker printed");
        }
        self.last_output.drain(..self.last_output.len().saturating_sub(OUTPUT_KEPT));

        read_available(&self.socket, &mut self.unparsed)?;
        let whole = self.unparsed.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let messages = serde_json::Deserializer::from_slice(&self.unparsed[..whole]).into_iter();
        let messages = messages.collect::<Result<_, _>>()?;
        self.unparsed.drain(..whole);
        Ok(messages)
    }

    pub fn last_output(&self) -> String {
        String::from_utf8_lossy(&self.last_output).trim().to_owned()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().ok().flatten()
    }

    /// Whether a signal or a debugger has stopped the worker.
    pub fn is_stopped(&self) -> bool {
        Stat::of(self.id()).is_some_and(|stat| stat.is_stopped)
    }

    pub fn kill(&mut self) {
        // It fails only if the worker is gone already.
        let _ = self.process.kill();
    }
}

fn read_available(source: impl Read, into: &mut Vec<u8>) -> io::Result<()> {
    match source.take(READ_LIMIT).read_to_end(into) {
        // A reset means that the worker died before it had read its assignment.
        Err(error)
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionReset) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// Runs in the new process: it dies with its supervisor, and leaves interruptions to it.
fn bind_to(supervisor: Pid, inherited: &[RawFd]) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if getppid() != Some(supervisor) {
        return Err(ErrorKind::Interrupted.into());
    }
    signals::ignore_interruptions();
    for &fd in inherited {
        // SAFETY: the supervisor keeps these files open until the worker has started.
        fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::empty())?;
    }
    Ok(())
}
