//! Reads the registers of a thread that is outside the shim.
//!
//! Stopping a thread makes some system calls fail with EINTR, or return less than was asked for.
//! So a thread is stopped only while it sleeps in a call that restarts by itself.

use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::ptr;
use std::thread;
use std::time::{Duration, Instant};

use super::unwind::Top;
use crate::abi::record::Registers;

/// A thread that is deep in the kernel may never stop.
const STOP_PATIENCE: Duration = Duration::from_millis(500);

/// The calls that the kernel restarts after a stop, with whatever is left of their timeouts.
const RESTARTING: &[libc::c_long] = &[
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_rt_sigsuspend,
    libc::SYS_restart_syscall,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_select,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_pause,
];

/// For a thread that sleeps in a system call. It is not disturbed, but its frame pointer is not
/// known, so its stack may end early.
pub fn while_asleep<T>(
    pid: u32,
    tid: u32,
    read: impl FnOnce(Top) -> io::Result<T>,
) -> io::Result<T> {
    let state = || fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall"));
    let running = || io::Error::other("the thread is running");
    let before = state()?;
    let mut last = before
        .split_whitespace()
        .rev()
        .map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (pc, sp) = last.next().zip(last.next()).ok_or_else(running)?;
    let result = read(Top { registers: Registers { pc, sp, fp: 0 }, is_call: false, link: 0 })?;
    if state()? == before { Ok(result) } else { Err(running()) }
}

/// Stops one thread for as long as `read` takes, if that cannot change what it does.
pub fn if_harmless<T: Send>(
    pid: u32,
    tid: u32,
    read: impl FnOnce(Top) -> io::Result<T> + Send,
) -> io::Result<T> {
    let state = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall"))?;
    match state.split(' ').next().and_then(|number| number.parse().ok()) {
        Some(call) if RESTARTING.contains(&call) => while_stopped(tid, read),
        _ => Err(io::Error::other("the thread cannot be stopped safely")),
    }
}

fn while_stopped<T: Send>(
    tid: u32,
    read: impl FnOnce(Top) -> io::Result<T> + Send,
) -> io::Result<T> {
    let trace = || {
        request(libc::PTRACE_SEIZE, tid, 0, 0)?;
        request(libc::PTRACE_INTERRUPT, tid, 0, 0)?;
        let status = wait_for_stop(tid)?;
        let result = registers(tid).and_then(read);
        // If a signal stopped it first, the thread must still get that signal.
        let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
        request(libc::PTRACE_DETACH, tid, 0, signal as usize).and(result)
    };
    // A tracer that ends lets go even of a thread that never stopped.
    thread::scope(|scope| {
        let tracer = thread::Builder::new().spawn_scoped(scope, trace)?;
        tracer.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
    })
}

fn wait_for_stop(tid: u32) -> io::Result<i32> {
    let (began, mut status) = (Instant::now(), 0);
    while began.elapsed() < STOP_PATIENCE {
        // SAFETY: the status is written to a local.
        match unsafe {
            libc::waitpid(tid as i32, &mut status, libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD)
        } {
            0 => thread::sleep(Duration::from_micros(200)),
            1.. if libc::WIFSTOPPED(status) => return Ok(status),
            _ => break,
        }
    }
    Err(io::Error::other("the thread would not stop"))
}

fn registers(tid: u32) -> io::Result<Top> {
    let mut all = MaybeUninit::<libc::user_regs_struct>::zeroed();
    let mut room = libc::iovec { iov_base: all.as_mut_ptr().cast(), iov_len: size_of_val(&all) };
    request(
        libc::PTRACE_GETREGSET,
        tid,
        libc::NT_PRSTATUS as usize,
        ptr::from_mut(&mut room) as usize,
    )?;
    // SAFETY: it is made of integers.
    let all = unsafe { all.assume_init() };
    #[cfg(target_arch = "x86_64")]
    let (registers, link) = (Registers { pc: all.rip, sp: all.rsp, fp: all.rbp }, 0);
    #[cfg(target_arch = "aarch64")]
    let (registers, link) = (Registers { pc: all.pc, sp: all.sp, fp: all.regs[29] }, all.regs[30]);
    Ok(Top { registers, is_call: false, link })
}

fn request(request: libc::c_uint, tid: u32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the one request that writes to this process is given room, and told its size.
    match unsafe { libc::ptrace(request, tid, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
