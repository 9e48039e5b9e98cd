//! From a copy of a stack to the addresses of its frames.

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::rc::Rc;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    UnwindRegsNative, Unwinder as _, UnwinderNative,
};
use object::{Object, ObjectSection, ObjectSegment};
use proc_maps::MapRange;

use super::files::{self, Binary, Files, ModuleFile};
use super::space::Space;
use crate::abi::record::Registers;

const MOST_FRAMES: usize = 256;
/// Linkers put the build id near the start of a file.
const HEADER_BYTES: usize = 1 << 16;

/// A thread's stack, from its stack pointer up.
pub struct StackCopy {
    pub top: Top,
    pub bytes: Vec<u8>,
}

/// Where unwinding starts.
#[derive(Clone, Copy)]
pub struct Top {
    pub registers: Registers,
    /// Whether the registers are those of a call, so that `pc` is a return address.
    pub is_call: bool,
    /// The link register, where there is one and it is known.
    #[cfg_attr(target_arch = "x86_64", allow(dead_code))]
    pub link: u64,
}

/// A mapping of code.
pub struct Code {
    pub path: String,
    pub binary: Option<Rc<Binary>>,
    /// What must be taken off an address to get the one within the file.
    bias: u64,
}

/// An instruction, by its address within a file.
pub struct Address {
    pub code: Rc<Code>,
    pub address: u64,
}

#[derive(Clone, Default)]
struct Section(Option<Rc<Binary>>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().and_then(|binary| binary.bytes.get(self.1.clone())).unwrap_or_default()
    }
}

/// Unwinds the threads of one process.
pub struct Unwinder<'a> {
    space: &'a Space,
    files: &'a mut Files,
    /// By the start of the mapping.
    code: HashMap<u64, Rc<Code>>,
    unwinder: UnwinderNative<Section, MayAllocateDuringUnwind>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl<'a> Unwinder<'a> {
    pub fn new(space: &'a Space, files: &'a mut Files) -> Self {
        let (unwinder, cache) = (UnwinderNative::new(), CacheNative::new());
        Self { space, files, code: HashMap::new(), unwinder, cache }
    }

    /// None if there is no code at `address`.
    fn locate(&mut self, address: u64) -> Option<Address> {
        let (map, range) = self.space.mapping(address).filter(|(map, _)| map.is_exec())?;
        let code = self.code.get(&range.start).cloned().unwrap_or_else(|| {
            let code = Rc::new(self.load(map, range.clone(), address));
            self.code.insert(range.start, code.clone());
            code
        });
        Some(Address { address: address.wrapping_sub(code.bias), code })
    }

    fn load(&mut self, map: &MapRange, range: Range<u64>, address: u64) -> Code {
        let Some(path) = map.filename().map(|path| path.to_string_lossy()) else {
            return Code { path: "[generated]".into(), binary: None, bias: 0 };
        };
        let start = self.space.start_of(map);
        let header = start
            .and_then(|it| self.space.read(it.start() as u64, it.size().min(HEADER_BYTES)).ok());
        let build_id = header.as_deref().and_then(files::build_id).unwrap_or_default().to_vec();
        // Without a build id, nothing could show that a file is the one that was deleted.
        let known_path = path.strip_suffix(" (deleted)").filter(|_| !build_id.is_empty());
        let module = ModuleFile { path: known_path.unwrap_or(&path).into(), build_id };
        let binary = self.files.open(self.space.task, &module);

        let offset = address - range.start + map.offset as u64;
        let described = binary.as_ref().and_then(|binary| describe(binary, offset));
        let bias = address.wrapping_sub(described.as_ref().map_or(offset, |it| it.0));
        if let Some((_, sections)) = described {
            self.unwinder.add_module(Module::new(String::new(), range, bias, sections));
        }
        Code { path: module.path, binary, bias }
    }

    /// Innermost first, and whether the stack was followed to its end.
    pub fn unwind(&mut self, copy: &StackCopy) -> (Vec<Address>, bool) {
        let Registers { pc, sp, fp } = copy.top.registers;
        let mut read = |address: u64| {
            let from = copy.bytes.get(address.checked_sub(sp).ok_or(())? as usize..).ok_or(())?;
            from.first_chunk().map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        #[cfg(target_arch = "x86_64")]
        let mut registers = UnwindRegsNative::new(pc, sp, fp);
        #[cfg(target_arch = "aarch64")]
        let mut registers = {
            let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
            UnwindRegsNative::new_with_ptr_auth_mask(mask, copy.top.link, sp, fp)
        };

        let mut frames = Vec::new();
        let mut next = match copy.top.is_call {
            true => FrameAddress::from_return_address(pc),
            false => Some(FrameAddress::from_instruction_pointer(pc)),
        };
        while let Some(frame) = next.filter(|_| frames.len() < MOST_FRAMES)
            && let Some(address) = self.locate(frame.address_for_lookup())
        {
            frames.push(address);
            match self.unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read) {
                Ok(None) => return (frames, true),
                caller => next = caller.ok().flatten().and_then(FrameAddress::from_return_address),
            }
        }
        (frames, false)
    }
}

/// The address that a file gives to the byte at `offset`, and the file's tables for unwinding.
fn describe(binary: &Rc<Binary>, offset: u64) -> Option<(u64, ExplicitModuleSectionInfo<Section>)> {
    let elf = object::File::parse(&*binary.bytes).ok()?;
    let linked = elf.segments().find_map(|segment| {
        let (start, length) = segment.file_range();
        (start..start + length).contains(&offset).then(|| offset - start + segment.address())
    })?;
    let addresses =
        |name| elf.section_by_name(name).map(|it| it.address()..it.address() + it.size());
    let contents = |name| {
        let (start, length) = elf.section_by_name(name)?.file_range()?;
        Some(Section(Some(binary.clone()), start as usize..(start + length) as usize))
    };
    let sections = ExplicitModuleSectionInfo {
        text_svma: addresses(".text"),
        got_svma: addresses(".got"),
        eh_frame_svma: addresses(".eh_frame"),
        eh_frame: contents(".eh_frame"),
        eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
        eh_frame_hdr: contents(".eh_frame_hdr"),
        ..Default::default()
    };
    Some((linked, sections))
}
