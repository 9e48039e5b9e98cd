//! The calling thread's native frames.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::installed;
use crate::abi::record::{Arena, Registers, SiteFrame};
use crate::hooks::objects;
use crate::process::{lifetime, sys};
use crate::stacks::cfi::{self, Rule};
use crate::stacks::julia;

const MOST_FRAMES: usize = 48;
const CACHED_RULES: usize = 1 << 14;
/// The bits of a return address, without any signature.
const ADDRESS_MASK: u64 = (1 << 48) - 1;
const FROM_FP: u64 = 1 << 31;
const LEAVES_PROGRAM: u64 = 1 << 30;

/// A rule, and its key XOR the rule. A torn pair then matches no key.
static RULES: [[AtomicU64; 2]; CACHED_RULES] =
    [const { [AtomicU64::new(0), AtomicU64::new(0)] }; CACHED_RULES];

/// Return addresses, innermost first, up to the Python interpreter if there is one.
pub struct Walk {
    addresses: [u64; MOST_FRAMES],
    count: usize,
    pub hash: u64,
}

impl Walk {
    /// Nothing outside `stack`, or a Julia task's, is read. So on a fiber only the caller is known.
    #[inline]
    pub fn from(caller: Registers, stack: (u64, u64), stops_at_python: bool) -> Self {
        let Registers { mut pc, mut sp, mut fp } = caller;
        let is_on_own = (stack.0..stack.1).contains(&sp);
        let stack = if is_on_own { stack } else { julia::task_stack().unwrap_or(stack) };
        let unloads = lifetime::unloads();
        let mut walk = Self { addresses: [0; MOST_FRAMES], count: 0, hash: unloads };
        while walk.count < MOST_FRAMES && pc != 0 {
            (walk.addresses[walk.count], walk.count) = (pc, walk.count + 1);
            walk.hash = Arena::mix(walk.hash, pc);
            let rule = cached_rule(pc, unloads);
            let base = if rule & FROM_FP != 0 { fp } else { sp };
            let cfa = base.wrapping_add(rule & (LEAVES_PROGRAM - 1));
            let (saved_fp, saved_return) = (rule >> 32 & 0xffff, rule >> 48);
            let is_sound = stack.0 <= sp && cfa <= stack.1 && cfa % 8 == 0;
            if !is_sound
                || saved_return < 8
                || cfa < sp + saved_fp.max(saved_return)
                || (stops_at_python && rule & LEAVES_PROGRAM != 0)
            {
                break;
            }
            // SAFETY: it lies in the live part of the thread's own stack.
            let read = |below| unsafe { ((cfa - below) as *const u64).read_unaligned() };
            (pc, sp) = (read(saved_return) & ADDRESS_MASK, cfa);
            if saved_fp >= 8 {
                fp = read(saved_fp);
            }
        }
        walk
    }

    #[cold]
    pub fn store(&self, arena: &Arena, is_urgent: bool) -> Option<u32> {
        let frames = self.addresses[..self.count].iter().map(|&pc| frame(arena, pc - 1));
        arena.add_frames(self.hash, self.count, frames, is_urgent)
    }

    /// Whether any frame is in a file that the program's author may have built.
    #[cold]
    pub fn has_own_code(&self) -> bool {
        self.addresses[..self.count].iter().filter_map(|&pc| objects::containing(pc - 1)).any(
            |object| {
                with_path(&object, |path| {
                    !installed::is_installed(path) && !installed::is_interpreter(path)
                })
            },
        )
    }
}

#[inline(always)]
fn cached_rule(pc: u64, unloads: u64) -> u64 {
    let key = pc ^ unloads << 48;
    let [rule, check] = &RULES[(pc ^ pc >> 14) as usize % CACHED_RULES];
    let known = rule.load(Relaxed);
    if check.load(Relaxed) ^ known == key {
        return known;
    }
    let found = find_rule(pc);
    rule.store(found, Relaxed);
    check.store(key ^ found, Relaxed);
    found
}

#[cold]
#[inline(never)]
fn find_rule(pc: u64) -> u64 {
    let object = objects::containing(pc - 1);
    let rule = match &object {
        Some(object) => cfi::rule_at(object, pc - 1).unwrap_or_default(),
        None => Rule::FRAME_POINTER,
    };
    let is_python = object.is_some_and(|object| with_path(&object, installed::is_interpreter));
    u64::from(rule.cfa).min(LEAVES_PROGRAM - 1)
        | if rule.is_from_fp { FROM_FP } else { 0 }
        | if is_python { LEAVES_PROGRAM } else { 0 }
        | u64::from(rule.saved_fp) << 32
        | u64::from(rule.saved_return) << 48
}

/// Asks about an object's path as the loader has it, which takes no search of the file system.
fn with_path(object: &objects::Object, test: impl Fn(&str) -> bool) -> bool {
    let mut buffer = [0; 512];
    let path = match object.is_executable() {
        true => sys::keeping_errno(|| sys::link_target(object.path(), &mut buffer)),
        false => Some(object.path().to_bytes()),
    };
    path.and_then(|path| str::from_utf8(path).ok()).is_some_and(test)
}

#[inline(never)]
fn frame(arena: &Arena, address: u64) -> SiteFrame {
    let Some(object) = objects::containing(address) else {
        return SiteFrame { position: address, ..SiteFrame::default() };
    };
    let key = Arena::mix(Arena::mix(2, lifetime::unloads()), object.base as u64);
    let file = arena.find(key).or_else(|| {
        let mut buffer = [0; sys::PATH_MAX];
        let path = sys::keeping_errno(|| sys::real_path(object.path(), &mut buffer));
        arena.add_text(path.iter().copied()).inspect(|&id| arena.remember(key, id))
    });
    let build_id = object.build_id().and_then(|id| arena.add_text(id.iter().copied()));
    let position = address - object.base as u64;
    SiteFrame { file: file.unwrap_or(0), name: build_id.unwrap_or(0), position }
}
