//! Reading stacks while they stand still.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use py_spy::StackTrace;

use super::python::Python;
use super::unwind::{Address, Files, Memory, Space, Top};
use super::{Order, Request, Target, Whereabouts, registers};
use crate::abi::record::{Process, SEEN_BEFORE, Thread};
use crate::watch::observed::{Later, Stack};

const MOST_STACK_BYTES: u64 = 1 << 19;
/// How long a polling thread gets to ask again, and copy its stack.
const POLL_PATIENCE: Duration = Duration::from_millis(200);

const FORBIDDEN: &str = "no stack: this process may not be read. Allow ptrace: set \
    kernel.yama.ptrace_scope to 1 or less, or give a container CAP_SYS_PTRACE";
const TOO_LATE: &str = "the call had returned before its stack could be read";

/// Stacks whose native frames have no names yet.
pub struct Reading {
    pub stacks: Vec<(RawStack, Later<Stack>)>,
    pub holder: Option<StackTrace>,
    pub other_holder: Later<Option<(u32, Stack)>>,
}

#[derive(Default)]
pub struct RawStack {
    pub native: Vec<Address>,
    pub python: Option<StackTrace>,
    pub is_whole: bool,
    pub gap: Option<String>,
}

struct Subject {
    python: Python,
    /// The stacks of the failed calls so far.
    seen: (RandomState, HashSet<u64>),
}

pub fn serve(requests: Receiver<Request>, readings: Sender<Reading>) {
    // py-spy logs its own troubles, which the stacks say better.
    let _quiet = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let (mut subjects, mut files) = (HashMap::new(), Files::default());
    let subject = |pid| Subject { python: Python::attach(pid), seen: Default::default() };
    for request in requests {
        match request {
            Request::Prepare(pid) => _ = subjects.insert(pid, subject(pid)),
            Request::Forget(pid) => _ = subjects.remove(&pid),
            Request::Read(order) => {
                let subject = subjects.entry(order.pid).or_insert_with(|| subject(order.pid));
                let _ = readings.send(read(order, subject, &mut files));
            }
        }
    }
}

fn read(order: Order, subject: &mut Subject, files: &mut Files) -> Reading {
    let Order { pid, area, targets, other_holder } = order;
    let space = Space::of(pid);
    let memory = File::open(format!("/proc/{pid}/mem"));
    let is_there = |target: &Target| {
        target.whereabouts != Whereabouts::InCall || still_in(&area, target).is_some()
    };
    let (mut python, python_gap) =
        match targets.iter().any(is_there).then(|| subject.python.threads()) {
            Some(Ok(threads)) => (threads, None),
            Some(Err(gap)) => (Vec::new(), Some(gap)),
            None => (Vec::new(), None),
        };

    let mut stacks = Vec::new();
    for target in &targets {
        let copy = copy_stack(pid, &area, &space, &memory, target);
        let mut raw = RawStack::default();
        if is_there(target) {
            raw.python =
                python.iter().find(|thread| thread.thread_id == target.note.pthread).cloned();
            raw.gap = match &copy {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Some(FORBIDDEN.into()),
                Err(error)
                    if raw.python.is_none() && target.whereabouts != Whereabouts::Outside =>
                {
                    Some(format!("no stack: {error}"))
                }
                _ => python_gap.clone(),
            };
            raw.native = copy.map(|copy| space.unwind(&copy, files)).unwrap_or_default();
            raw.is_whole = !raw.native.is_empty() || raw.python.is_some();
        } else {
            raw.gap = Some(TOO_LATE.into());
        }
        if raw.native.is_empty()
            && matches!(target.whereabouts, Whereabouts::InCall | Whereabouts::Polling)
        {
            raw.native.extend(space.locate(target.note.caller.pc.wrapping_sub(1), files));
        }
        stacks.push((raw, target.stack.clone()));
    }

    for (target, (raw, _)) in targets.iter().zip(&stacks) {
        if let Some(thread) =
            still_in(&area, target).filter(|thread| thread.parked.load(Relaxed) != 0)
        {
            let (hasher, seen) = &mut subject.seen;
            let is_new = seen.insert(
                hasher.hash_one((&raw.native, raw.python.as_ref().map(|python| &python.frames))),
            );
            let answer = if is_new { 0 } else { SEEN_BEFORE };
            let _ = thread.parked.compare_exchange(target.note.began_ns, answer, Release, Relaxed);
        }
    }
    python.retain(|thread| {
        thread.owns_gil && targets.iter().all(|target| target.note.pthread != thread.thread_id)
    });
    Reading { stacks, holder: python.pop(), other_holder }
}

/// The target's slot, if its thread has not left the call or the callback.
fn still_in<'a>(area: &'a Process, target: &Target) -> Option<&'a Thread> {
    let (tid, began_ns) = (target.note.tid, target.note.began_ns);
    let thread = area.used_threads().iter().find(|thread| thread.tid.load(Relaxed) == tid)?;
    let is_in = [&thread.call, &thread.callback]
        .iter()
        .any(|activity| activity.since_ns() == Some(began_ns));
    (is_in || thread.parked.load(Acquire) == began_ns).then_some(thread)
}

fn copy_stack(
    pid: u32,
    area: &Process,
    space: &Space,
    memory: &io::Result<File>,
    target: &Target,
) -> io::Result<Memory> {
    let copy = |top: Top| {
        let sp = top.registers.sp;
        let mut bytes = vec![0; space.mapped_from(sp).min(MOST_STACK_BYTES) as usize];
        memory.as_ref().map_err(io::Error::kind)?.read_exact_at(&mut bytes, sp)?;
        Ok(Memory { top, bytes })
    };
    let (tid, caller) =
        (target.note.tid, Top { registers: target.note.caller, is_call: true, link: 0 });
    match target.whereabouts {
        // All that lies above a call stands still until it returns.
        Whereabouts::InCall => copy(caller),
        Whereabouts::InCallback if still_in(area, target).is_some() => {
            registers::while_stopped(tid, copy).or_else(|_| registers::while_asleep(pid, tid, copy))
        }
        Whereabouts::InCallback | Whereabouts::Outside => registers::while_asleep(pid, tid, copy),
        Whereabouts::Polling => ask_for_copy(area, caller, space.mapped_from(caller.registers.sp)),
    }
}

fn ask_for_copy(area: &Process, top: Top, mapped: u64) -> io::Result<Memory> {
    let copy = &area.stack_copy;
    let length = (mapped / 8).min(copy.words.len() as u64);
    copy.length.store(length, Relaxed);
    copy.wanted_at.store(top.registers.sp, Release);
    let began = Instant::now();
    while copy.wanted_at.load(Acquire) != 0 && began.elapsed() < POLL_PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
    if copy.wanted_at.swap(0, Acquire) != 0 {
        return Err(io::Error::other("the thread made no query while it was being read"));
    }
    let words = copy.words[..length as usize].iter();
    Ok(Memory { top, bytes: words.flat_map(|word| word.load(Relaxed).to_ne_bytes()).collect() })
}
