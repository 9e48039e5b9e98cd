//! Signals: each one reaches the program exactly once.
//!
//! A signal to the whole group, from a terminal, `timeout` or a scheduler, reaches the program by
//! itself. One to `watch` alone must be passed on. The two look the same to their receiver, so an
//! idle process in the same group, the witness, is asked whether it got the signal too.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use libc::{
    SIG_DFL, SIG_IGN, SIGCHLD, SIGCONT, SIGPIPE, SIGTSTP, SIGTTIN, SIGTTOU, c_int, sigset_t,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    DumpableBehavior, Pid, WaitId, WaitIdOptions, getpgid, getpgrp, set_dumpable_behavior, waitid,
};

use crate::system::procfs::Stat;
use crate::system::signals;

/// The first argument that makes this program a witness.
pub const WITNESS_ARGUMENT: &str = "__witness";
/// A scheduler signals the processes of a job one after another, within about this long.
const SPREAD: Duration = Duration::from_millis(50);
const JOB_CONTROL: [c_int; 4] = [SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT];
/// No signal has this number. It tells the witness that the supervisor is about to stop.
const GUARD: u8 = 0;
const WITNESS_PATIENCE: Duration = Duration::from_secs(2);

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main` can see how it was.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        SIGPIPE_WAS_IGNORED.store(signals::is_ignored(SIGPIPE), Relaxed);
    }
    look
};

/// The signal state that this process was given, where it has changed it.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: sigset_t,
    ignored: [(c_int, bool); 2],
}

impl Inherited {
    /// Safe to call between a fork and an exec.
    pub fn restore(&self) -> io::Result<()> {
        for (signal, ignored) in self.ignored {
            signals::set_action(signal, if ignored { SIG_IGN } else { SIG_DFL });
        }
        change_mask(libc::SIG_SETMASK, &self.mask);
        Ok(())
    }
}

pub struct Relay {
    incoming: File,
    pub inherited: Inherited,
    dump_signal: Option<c_int>,
    witness: Option<UnixStream>,
    witness_pid: Option<u32>,
    undecided: Vec<Received>,
    /// A signal that would have stopped this process, and will once the program has stopped.
    stop: Option<c_int>,
}

struct Received {
    signal: c_int,
    at: Instant,
    from_terminal: bool,
}

/// What the supervisor must know of the signals that came.
#[derive(Default)]
pub struct Signalled {
    pub dump: bool,
    pub resumed: bool,
    /// Whether the program was told to end.
    pub interrupted: bool,
    /// The signal that told it.
    pub interruption: Option<c_int>,
}

impl Relay {
    /// Blocks every signal. Call it before any thread is started.
    pub fn new(dump_signal: Option<c_int>) -> io::Result<Self> {
        let ignored =
            [(SIGCHLD, signals::is_ignored(SIGCHLD)), (SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed))];
        // An ignored SIGCHLD would discard the program's exit status.
        signals::set_action(SIGCHLD, SIG_DFL);
        let all = set_of(1..=libc::SIGRTMAX());
        let inherited = Inherited { mask: change_mask(libc::SIG_BLOCK, &all), ignored };
        // SAFETY: the set is valid, and the descriptor is a new one.
        let incoming =
            match unsafe { libc::signalfd(-1, &all, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
                -1 => return Err(io::Error::last_os_error()),
                // SAFETY: as above.
                fd => unsafe { File::from_raw_fd(fd) },
            };
        Ok(Self {
            incoming,
            inherited,
            dump_signal,
            witness: None,
            witness_pid: None,
            undecided: Vec::new(),
            stop: None,
        })
    }

    /// Call it once the program runs, so that the witness sees nothing that the program did not.
    /// Gives its process id.
    pub fn start_witness(&mut self) -> io::Result<u32> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(WITNESS_PATIENCE))?;
        // Under another name, a `pkill` that is aimed at this program misses the witness.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("signal-witness").arg(WITNESS_ARGUMENT);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let pid = command.spawn()?.id();
        (self.witness, self.witness_pid) = (Some(ours), Some(pid));
        Ok(pid)
    }

    /// Waits for a signal, but no longer than `patience`, and passes on those that are due.
    pub fn pass_on_signals(&mut self, program: u32, patience: Duration) -> Signalled {
        let timeout = Timespec::try_from(patience).ok();
        // An interrupted wait is only a short one.
        let ready = poll(&mut [PollFd::new(&self.incoming, PollFlags::IN)], timeout.as_ref());
        let mut signalled = Signalled::default();
        // The program's own stop comes with a signal too.
        if ready == Ok(0) && self.undecided.is_empty() && self.stop.is_none() {
            return signalled;
        }
        while let Some(info) = self.next() {
            let signal = info.ssi_signo as c_int;
            signalled.resumed |= signal == SIGCONT;
            if JOB_CONTROL.contains(&signal) {
                // Stopping and continuing cancel each other, for the witness too.
                self.undecided.retain(|earlier| !JOB_CONTROL.contains(&earlier.signal));
                self.stop = Some(signal).filter(|&signal| signal != SIGCONT);
            }
            let is_repeat = signal < libc::SIGRTMIN()
                && self.undecided.iter().any(|other| other.signal == signal);
            if Some(signal) == self.dump_signal {
                signalled.dump = true;
            } else if signal == SIGCHLD || is_repeat {
            } else if Some(info.ssi_pid) == self.witness_pid {
                // It has woken this process, because the program runs again.
            } else if [program, std::process::id()].contains(&info.ssi_pid) {
                // It is not to be sent back, and must not pass for a later one.
                self.witness_got(signal);
            } else {
                if signals::INTERRUPTIONS.contains(&signal) && !signals::is_ignored(signal) {
                    (signalled.interrupted, signalled.interruption) = (true, Some(signal));
                }
                let from_terminal = info.ssi_code == libc::SI_KERNEL;
                self.undecided.push(Received { signal, at: Instant::now(), from_terminal });
            }
        }
        let due = self.undecided.partition_point(|received| received.at.elapsed() >= SPREAD);
        for Received { signal, from_terminal, .. } in
            self.undecided.drain(..due).collect::<Vec<_>>()
        {
            let to_group = self.witness_got(signal).unwrap_or(from_terminal);
            if !to_group || getpgid(Pid::from_raw(program as i32)) != Ok(getpgrp()) {
                send(program, signal);
            }
        }
        self.follow_stop(program);
        signalled
    }

    /// Stops when the program does, so that a shell sees the job stop.
    fn follow_stop(&mut self, program: u32) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        let event =
            Pid::from_raw(program as i32).and_then(|pid| waitid(WaitId::Pid(pid), options).ok()?);
        let is_resuming = self.undecided.iter().any(|received| received.signal == SIGCONT);
        let own = event.and_then(|event| event.stopping_signal()).filter(|_| !is_resuming);
        let asked = self.stop.take_if(|_| is_stopped(program));
        let Some(signal) = asked.or(own) else { return };
        // Whoever stopped the program alone will continue it alone, and then only the witness can
        // wake this process.
        let is_guarded = self.witness.as_mut().is_some_and(|witness| {
            witness.write_all(&[&[GUARD][..], &program.to_ne_bytes()].concat()).is_ok()
        });
        if asked.is_some() || is_guarded {
            raise_default(signal);
        }
        // Any question ends the guard.
        self.witness_got(libc::SIGKILL);
    }

    fn next(&mut self) -> Option<libc::signalfd_siginfo> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        self.incoming.read_exact(&mut bytes).ok()?;
        // SAFETY: it is made of integers.
        Some(unsafe { std::mem::transmute::<[u8; _], libc::signalfd_siginfo>(bytes) })
    }

    fn witness_got(&mut self, signal: c_int) -> Option<bool> {
        let (mut witness, mut answer) = (self.witness.take()?, [0]);
        witness.write_all(&[signal as u8]).and_then(|()| witness.read_exact(&mut answer)).ok()?;
        self.witness = Some(witness);
        Some(answer == [1])
    }

    /// From now on an interruption is meant for this process, which may be blocked on its output.
    pub fn retire(&mut self) {
        self.witness = None;
        let wanted =
            signals::INTERRUPTIONS.into_iter().filter(|&signal| !signals::is_ignored(signal));
        let set = set_of(wanted);
        // Without the thread, the report is still written.
        let _ = thread::Builder::new().spawn(move || {
            let mut signal = 0;
            // SAFETY: both pointers are to locals.
            if unsafe { libc::sigwait(&set, &mut signal) } == 0 {
                signals::interrupt(signal);
            }
        });
    }
}

/// The witness. It has every signal blocked from its start, and says of each whether it is pending.
pub fn witness() -> anyhow::Result<()> {
    // SAFETY: standard input is the supervisor's socket, and nothing else uses it.
    let mut socket = unsafe { UnixStream::from_raw_fd(0) };
    let mut signal = [0];
    while socket.read(&mut signal)? == 1 {
        if signal == [GUARD] {
            guard(&mut socket)?;
            continue;
        }
        let (set, now) = (set_of([signal[0].into()]), libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: the pointers are null or to locals.
        let got = unsafe { libc::sigtimedwait(&set, ptr::null_mut(), &now) } > 0;
        socket.write_all(&[got.into()])?;
    }
    Ok(())
}

/// Until the next question, continues the supervisor if it is stopped and the program is not.
fn guard(socket: &mut UnixStream) -> io::Result<()> {
    let mut program = [0; 4];
    socket.read_exact(&mut program)?;
    let (program, supervisor) = (u32::from_ne_bytes(program), std::os::unix::process::parent_id());
    let pause = Timespec::try_from(SPREAD).ok();
    while poll(&mut [PollFd::new(socket, PollFlags::IN)], pause.as_ref())? == 0 {
        if is_stopped(supervisor) && !is_stopped(program) {
            send(supervisor, SIGCONT);
        }
    }
    Ok(())
}

fn is_stopped(pid: u32) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.is_stopped)
}

pub fn send(pid: u32, signal: c_int) {
    // SAFETY: the call takes no pointer. It fails only if the process is gone or out of reach.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Ends this process as the program ended, so that a shell's loop stops on Ctrl-C.
pub fn die_of(signal: c_int) {
    // The program has left its own core file, which this one must not replace.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    raise_default(signal);
}

/// Lets a signal have its default effect on this process.
fn raise_default(signal: c_int) {
    signals::set_action(signal, SIG_DFL);
    // SAFETY: the call takes no pointer.
    unsafe { libc::raise(signal) };
    let mask = change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    change_mask(libc::SIG_SETMASK, &mask);
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: all zeroes is the empty set, and a number that is no signal is refused.
    unsafe {
        let mut set = MaybeUninit::zeroed().assume_init();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Returns the mask as it was.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}
