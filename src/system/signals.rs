//! The signals that interrupt a run.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ, c_int};
use signal_hook::iterator::Signals;

pub const INTERRUPTIONS: [c_int; 3] = [SIGINT, SIGTERM, SIGHUP];
/// After this long, an interrupted run ends even if its output is blocked.
const LAST_RESORT: Duration = Duration::from_secs(5);

static RECEIVED: OnceLock<c_int> = OnceLock::new();

/// Starts noting interruptions. A signal that was inherited as ignored stays ignored.
pub fn catch() -> io::Result<()> {
    // An ignored SIGCHLD would discard the workers' exit statuses.
    set_action(SIGCHLD, libc::SIG_DFL);
    // A file size limit then shows as a failed write, which can be reported.
    set_action(SIGXFSZ, libc::SIG_IGN);

    if !is_ignored(SIGINT) {
        ctrlc::set_handler(|| interrupt(SIGINT)).map_err(io::Error::other)?;
    }
    let mut others =
        Signals::new([SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)))?;
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || others.forever().for_each(interrupt))?;
    Ok(())
}

/// Notes an interruption, and ends the process if it is still there after a while.
pub fn interrupt(signal: c_int) {
    if RECEIVED.set(signal).is_ok() {
        thread::sleep(LAST_RESORT);
        signal_hook::low_level::exit(128 + signal);
    }
}

/// The first interruption, if there has been one.
pub fn received() -> Option<c_int> {
    RECEIVED.get().copied()
}

pub fn is_interruption(status: ExitStatus) -> bool {
    status.signal().is_some_and(|signal| INTERRUPTIONS.contains(&signal))
}

/// Safe to call between a fork and an exec.
pub fn ignore_interruptions() {
    for signal in INTERRUPTIONS {
        set_action(signal, libc::SIG_IGN);
    }
}

/// `SIGTERM`, or `signal 40` for one without a name.
pub fn name(signal: c_int) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
}

pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: this only reads the disposition, into memory that is valid when zeroed.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn set_action(signal: c_int, action: libc::sighandler_t) {
    // SAFETY: the action is one of the two that run no code.
    unsafe { libc::signal(signal, action) };
}
