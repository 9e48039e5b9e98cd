//! Python since 3.13, with or without a GIL. `_Py_DebugOffsets` says where everything is.

mod objects;

use std::collections::HashMap;
use std::iter;

use super::{Runtime, RuntimeThread, Threads, is_python};
use crate::abi::python::{self, DebugOffsets, FIRST_HIDDEN_OWNER, Layout};
use crate::evidence::Frame;
use crate::inspect::files::Files;
use crate::inspect::space::Space;
use crate::inspect::symbols;
use objects::Objects;

/// Enough of `_Py_DebugOffsets` for every release.
const OFFSETS_BYTES: usize = 1024;
/// A list that is being changed may seem to have no end.
const LONGEST_LIST: usize = 1 << 16;
const MOST_FRAMES: usize = 1024;
/// From the end of a `PyTypeObject` to the keys that the instances of a class share. Python
/// publishes that only since 3.15.
const SHARED_KEYS: u64 = 464;

/// The byte offsets that only a reader from outside needs.
#[derive(Clone, Copy)]
struct Offsets {
    first_interpreter: u64,
    next_interpreter: u64,
    first_thread: u64,
    modules: u64,
    /// Only in a free-threaded build, where importing an extension that needs the GIL turns it on.
    gil_is_enabled: Option<u64>,
    gil_is_locked: u64,
    gil_holder: u64,
    next_thread: u64,
    pthread: u64,
    tid: u64,
    object_size: u64,
    object_type: u64,
    /// How far before an instance of a class the pointer to its dictionary lies.
    managed_dict: u64,
    type_shared_keys: u64,
    type_flags: u64,
    dict_keys: u64,
    dict_values: u64,
    int_tag: u64,
    int_digits: u64,
}

impl Offsets {
    fn of(word: impl Fn(usize) -> u64) -> Option<Self> {
        let table = DebugOffsets::of(&word)?;
        let DebugOffsets { is_free_threaded, modules, thread_id, object, dict, int, .. } = table;
        Some(Self {
            first_interpreter: word(40),
            next_interpreter: word(64),
            first_thread: word(72),
            modules: word(modules),
            // This one alone is published as an offset within the GIL.
            gil_is_enabled: is_free_threaded.then(|| word(modules + 32) + word(modules + 40)),
            gil_is_locked: word(modules + 48),
            gil_holder: word(modules + 56),
            next_thread: word(table.next_thread),
            pthread: word(thread_id),
            tid: word(thread_id + 8),
            object_size: word(object),
            object_type: word(object + 8),
            managed_dict: if is_free_threaded { 8 } else { 24 },
            type_shared_keys: match table.minor {
                ..15 => word(object + 16) + SHARED_KEYS,
                _ => word(object + 72),
            },
            type_flags: word(object + 40),
            dict_keys: word(dict + 8),
            dict_values: word(dict + 16),
            int_tag: word(int + 8),
            int_digits: word(int + 16),
        })
    }
}

pub struct ModernPython;

impl Runtime for ModernPython {
    fn threads(&mut self, space: &Space, files: &mut Files) -> Option<Threads> {
        let runtime = symbols::exported(space, files, is_python, "_PyRuntime")?;
        let bytes = space.read(runtime, OFFSETS_BYTES).ok()?;
        let word = |offset: usize| u64::from_ne_bytes(bytes.as_chunks().0[offset / 8]);
        python::has_debug_offsets(word).then_some(())?;
        let Some((layout, offsets)) = Layout::from_debug_offsets(word).zip(Offsets::of(word))
        else {
            return Some(Err("no Python frames: this release of Python is not known".into()));
        };
        let mut reader =
            Reader { objects: Objects { space, layout, offsets }, known: HashMap::new() };
        Some(Ok(reader.threads(runtime)))
    }
}

/// A frame as the interpreter has it.
#[derive(Clone, Copy, PartialEq)]
struct RawFrame {
    address: u64,
    /// None for a frame that only marks where the evaluator was entered.
    code: Option<u64>,
    instruction: u64,
    /// Which of the code's copies the instruction is in.
    copy: u32,
}

struct Reader<'a> {
    objects: Objects<'a>,
    /// By code and instruction.
    known: HashMap<(u64, u64), Option<Frame>>,
}

impl Reader<'_> {
    fn threads(&mut self, runtime: u64) -> Vec<RuntimeThread> {
        let (objects, mut threads) = (self.objects, Vec::new());
        let at = objects.offsets;
        let list = |first, next| {
            iter::successors(first, move |&object| objects.pointer(object, next)).take(LONGEST_LIST)
        };
        for interpreter in list(objects.pointer(runtime, at.first_interpreter), at.next_interpreter)
        {
            let mut names = self.thread_names(interpreter).unwrap_or_default();
            let is_set =
                |flag| objects.word(interpreter, flag).is_some_and(|word| word as u32 != 0);
            let has_holder = at.gil_is_enabled.is_none_or(is_set) && is_set(at.gil_is_locked);
            let holder = objects.pointer(interpreter, at.gil_holder).filter(|_| has_holder);
            for state in list(objects.pointer(interpreter, at.first_thread), at.next_thread) {
                let Some(pthread) = objects.pointer(state, at.pthread) else { continue };
                threads.push(RuntimeThread {
                    pthread,
                    tid: objects.pointer(state, at.tid).map(|tid| tid as u32),
                    name: names.remove(&pthread),
                    holds_gil: holder == Some(state),
                    runs: self.runs(state),
                });
            }
        }
        threads
    }

    /// `{id: thread._name for id, thread in threading._active.items()}`
    fn thread_names(&self, interpreter: u64) -> Option<HashMap<u64, String>> {
        let objects = self.objects;
        let modules = objects.items(objects.pointer(interpreter, objects.offsets.modules)?)?;
        let threading = objects.module_items(objects.find(&modules, "threading")?)?;
        let active = objects.items(objects.find(&threading, "_active")?)?;
        let named = active.into_iter().filter_map(|(id, thread)| {
            let name = objects.find(&objects.attributes(thread)?, "_name")?;
            Some((objects.integer(id)?, objects.text(name)?))
        });
        Some(named.collect())
    }

    fn runs(&mut self, state: u64) -> Vec<Vec<Frame>> {
        // The thread is not stopped. Only the outer frames on which two readings agree are real,
        // and the innermost of them may have moved on.
        let (first, mut frames) = (self.chain(state), self.chain(state));
        let pairs = || first.iter().rev().zip(frames.iter().rev());
        let same = pairs().take_while(|(a, b)| a == b).count();
        let moved = pairs().nth(same).filter(|(a, b)| (a.address, a.code) == (b.address, b.code));
        let real = same + usize::from(moved.is_some());
        frames.drain(..frames.len() - real);
        let runs = frames.split(|frame| frame.code.is_none()).filter(|run| !run.is_empty());
        runs.map(|run| run.iter().filter_map(|frame| self.name(frame)).collect()).collect()
    }

    /// Innermost first.
    fn chain(&self, state: u64) -> Vec<RawFrame> {
        let (objects, layout) = (self.objects, self.objects.layout);
        let previous = |&frame: &u64| objects.pointer(frame, layout.frame_previous as u64);
        let read = |address| {
            let field = |offset: usize| objects.word(address, offset as u64);
            let has_code = (field(layout.frame_owner?)? as u8) < FIRST_HIDDEN_OWNER;
            Some(RawFrame {
                address,
                // Python 3.14 keeps tags in the low bits.
                code: has_code.then_some(field(layout.frame_code)? & !7),
                instruction: field(layout.frame_instruction)?,
                copy: layout.thread_bytecode.map_or(Some(0), |(_, index)| field(index))? as u32,
            })
        };
        let innermost = objects.pointer(state, layout.thread_frame as u64);
        iter::successors(innermost, previous).take(MOST_FRAMES).map_while(read).collect()
    }

    /// None for the interpreter's own glue, which has no lines.
    fn name(&mut self, frame: &RawFrame) -> Option<Frame> {
        let (objects, layout, code) = (self.objects, self.objects.layout, frame.code?);
        let field = |offset: usize| objects.word(code, offset as u64);
        let look_up = || {
            let bytecode = match layout.thread_bytecode {
                // The array starts with its length.
                Some((copies, _)) => objects.word(field(copies)?, 8 + 8 * u64::from(frame.copy))?,
                None => code + layout.code_bytecode as u64,
            };
            let offset = frame.instruction.checked_sub(bytecode)? as usize;
            let first_line =
                Some(field(layout.code_first_line)? as i32).filter(|&line| line > 0)?;
            let line = layout.line(&objects.bytes(field(layout.code_lines)?)?, first_line, offset);
            let [function, file] =
                [layout.code_name, layout.code_file].map(|offset| objects.text(field(offset)?));
            Some(Frame::python(function?, file?, line))
        };
        self.known.entry((code, frame.instruction)).or_insert_with(look_up).clone()
    }
}
