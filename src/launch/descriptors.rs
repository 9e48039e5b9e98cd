//! The descriptors that `watch` inherits are the program's. It gets them as they were, and alone
//! keeps them open, so that the far end of a pipe sees it close them.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Rust's runtime opens `/dev/null` in place of a closed standard stream before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        (0..).zip(&WAS_CLOSED).for_each(|(fd, closed)| closed.store(flags(fd) == -1, Relaxed));
    }
    look
};

fn flags(fd: RawFd) -> i32 {
    // SAFETY: the call takes no pointer, and changes nothing.
    unsafe { libc::fcntl(fd, libc::F_GETFD) }
}

/// Closes the standard streams that were closed. It is only for use between a fork and an exec.
pub fn restore() {
    for (fd, _) in (0..).zip(&WAS_CLOSED).filter(|numbered| numbered.1.load(Relaxed)) {
        // SAFETY: nothing in this child uses the descriptor again.
        unsafe { libc::close(fd) };
    }
}

/// Lets go of all that was inherited, except standard error. Call it once the program has started.
pub fn release() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let open = fs::read_dir("/proc/self/fd")?;
    let open: Vec<RawFd> =
        open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    // Whatever this process has opened itself is closed on exec.
    for fd in open.into_iter().filter(|&fd| fd != libc::STDERR_FILENO && flags(fd) == 0) {
        // SAFETY: the descriptor stays open, and nothing in this process owns it.
        unsafe { libc::dup2(null.as_raw_fd(), fd) };
    }
    Ok(())
}
