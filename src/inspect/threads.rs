//! The state of every thread of a process.

use std::io;

use super::files::Files;
use super::interleave::interleave;
use super::python::PythonThread;
use super::space::Space;
use super::unwind::{Address, StackCopy, Top, Unwinder};
use super::{KnownThread, ThreadView, registers, symbols};
use crate::abi::record::{QUERIER_NAME, Registers};
use crate::evidence::{Blocker, Frame};
use crate::system::procfs::{self, Stat};

const MOST_STACK_BYTES: u64 = 1 << 19;
const FORBIDDEN: &str = "no stack: this process may not be read. Allow ptrace: set \
    kernel.yama.ptrace_scope to 1 or less, or give a container CAP_SYS_PTRACE";

/// A thread whose frames have no names yet.
struct Reading {
    tid: u32,
    name: String,
    pthread: Option<u64>,
    stack_pointer: Option<u64>,
    native: io::Result<Vec<Address>>,
}

pub fn read(
    space: &Space,
    known: &[KnownThread],
    python: Result<Vec<PythonThread>, String>,
    files: &mut Files,
) -> Vec<ThreadView> {
    let mut unwinder = Unwinder::new(space, files);
    // Naming can take seconds, so all the threads are read first.
    let readings = procfs::threads(space.pid).into_iter().filter_map(|tid| {
        let name = Stat::of_thread(space.pid, tid).filter(|stat| !stat.has_ended)?.name;
        (tid == space.pid || name.as_bytes() != QUERIER_NAME.to_bytes()).then_some(())?;
        let known = known.iter().find(|known| known.tid == tid);
        let unwound = unwind(space, &mut unwinder, tid, known.and_then(|known| known.call));
        let stack_pointer = unwound.as_ref().ok().map(|it| it.0);
        let (pthread, native) = (known.map(|known| known.pthread), unwound.map(|it| it.1));
        Some(Reading { tid, name, pthread, stack_pointer, native })
    });
    let readings: Vec<_> = readings.collect();
    let (mut python, python_gap) = match python {
        Ok(threads) => (threads, None),
        Err(gap) => (Vec::new(), Some(gap)),
    };
    let view = |reading: Reading| {
        let own = python.iter().position(|thread| is_same(space, &reading, thread));
        name(space, reading, own.map(|index| python.remove(index)), &python_gap)
    };
    readings.into_iter().map(view).collect()
}

/// The thread's stack pointer and its frames.
fn unwind(
    space: &Space,
    unwinder: &mut Unwinder,
    tid: u32,
    call: Option<[u64; 3]>,
) -> io::Result<(u64, Vec<Address>)> {
    let copy = |top: Top| {
        let sp = top.registers.sp;
        let length = space.mapping(sp).map_or(0, |(_, range)| range.end - sp).min(MOST_STACK_BYTES);
        Ok(StackCopy { top, bytes: space.read(sp, length as usize)? })
    };
    let mut frames = |copy: StackCopy| (copy.top.registers.sp, unwinder.unwind(&copy));
    // All that lies above a call stands still until it returns.
    if let Some([pc, sp, fp]) = call {
        let (sp, (frames, _)) =
            frames(copy(Top { registers: Registers { pc, sp, fp }, is_call: true, link: 0 })?);
        return Ok((sp, frames));
    }
    let asleep = registers::while_asleep(space.pid, tid, copy).map(&mut frames);
    // A frame pointer of zero, which is all that is known, also looks like the end of the stack.
    let is_whole =
        asleep.as_ref().is_ok_and(|(_, (frames, has_end))| *has_end && starts_thread(frames));
    let stopped = (!is_whole).then(|| registers::if_harmless(space.pid, tid, copy).map(frames));
    stopped.and_then(Result::ok).map_or(asleep, Ok).map(|(sp, (frames, _))| (sp, frames))
}

/// Whether the outermost frame is one with which a process or a thread begins.
fn starts_thread(frames: &[Address]) -> bool {
    let is_libc = |frame: &Address| {
        frame.code.path.contains("/libc.so") || frame.code.path.contains("/libpthread")
    };
    frames.iter().skip_while(|frame| is_libc(frame)).skip(1).any(is_libc)
        && frames.iter().rev().take(2).any(is_libc)
}

/// A thread's descriptor lies at the top of its stack, except for the first thread's.
fn is_same(space: &Space, reading: &Reading, thread: &PythonThread) -> bool {
    let stack = || space.mapping(reading.stack_pointer?).map(|(_, range)| range);
    match (reading.pthread, thread.tid) {
        (Some(pthread), _) => pthread == thread.pthread,
        (None, Some(tid)) if tid == reading.tid => true,
        _ if reading.tid == space.pid && thread.name.as_deref() == Some("MainThread") => true,
        _ => stack().is_some_and(|stack| stack.contains(&thread.pthread)),
    }
}

fn name(
    space: &Space,
    reading: Reading,
    python: Option<PythonThread>,
    python_gap: &Option<String>,
) -> ThreadView {
    let gap = match &reading.native {
        _ if space.is_forbidden() => Some(FORBIDDEN.into()),
        Err(error) if python.is_none() => Some(format!("no stack: {error}")),
        _ => python_gap.clone(),
    };
    let at = |it: &Address| symbols::frames(&it.code.path, it.code.binary.as_deref(), it.address);
    let mut native: Vec<Frame> = reading.native.iter().flatten().flat_map(at).collect();
    symbols::pass_over_kernel_stubs(&mut native);
    let holds_gil = python.as_ref().is_some_and(|python| python.holds_gil);
    let wants_gil = !holds_gil && native.iter().any(Frame::takes_gil);
    let (name, runs) = python.map(|python| (python.name, python.runs)).unwrap_or_default();
    ThreadView {
        tid: reading.tid,
        name: name.or(Some(reading.name)),
        holds_gil,
        blocker: wants_gil.then_some(Blocker::Gil),
        usage: None,
        frames: interleave(native, runs),
        gap,
    }
}
