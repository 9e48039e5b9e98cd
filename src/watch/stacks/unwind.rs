//! From a copy of a stack to the addresses of its frames.

use std::collections::HashMap;
use std::fs::File;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    UnwindRegsNative, Unwinder, UnwinderNative,
};
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSegment};
use proc_maps::MapRange;

use crate::abi::record::Registers;

const MOST_FRAMES: usize = 256;
const MOST_FILES: usize = 512;

/// A thread's stack, from its stack pointer up.
pub struct Memory {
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

/// An instruction, by its address within a file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub file: FileId,
    pub address: u64,
}

/// A path and an inode, since a file can be rebuilt while the program runs.
pub type FileId = (PathBuf, usize);

/// The executables and libraries that have been opened.
#[derive(Default)]
pub struct Files(HashMap<FileId, Option<Arc<Binary>>>);

struct Binary {
    /// Where each segment lies in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    sections: ExplicitModuleSectionInfo<Section>,
}

#[derive(Clone, Default)]
struct Section(Option<Arc<Mmap>>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().and_then(|file| file.get(self.1.clone())).unwrap_or_default()
    }
}

pub fn map(path: &Path) -> Option<Mmap> {
    // A device could block on being opened.
    let file = path.is_file().then(|| File::open(path).ok())??;
    // SAFETY: the program runs from the same file, so nobody is changing it in place.
    unsafe { Mmap::map(&file) }.ok()
}

impl Binary {
    fn open(path: &Path) -> Option<Self> {
        let bytes = Arc::new(map(path)?);
        let elf = object::File::parse(&**bytes).ok()?;
        let addresses =
            |name| elf.section_by_name(name).map(|it| it.address()..it.address() + it.size());
        let contents = |name| {
            let (start, length) = elf.section_by_name(name)?.file_range()?;
            Some(Section(Some(bytes.clone()), start as usize..(start + length) as usize))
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
        let segments = elf.segments().map(|segment| {
            let (start, length) = segment.file_range();
            (start..start + length, segment.address())
        });
        Some(Self { segments: segments.collect(), sections })
    }
}

impl Files {
    fn get(&mut self, file: &FileId) -> Option<Arc<Binary>> {
        if self.0.len() > MOST_FILES {
            self.0.clear();
        }
        self.0.entry(file.clone()).or_insert_with(|| Binary::open(&file.0).map(Arc::new)).clone()
    }
}

/// What a process has mapped.
pub struct Space(Vec<MapRange>);

impl Space {
    pub fn of(pid: u32) -> Self {
        Self(proc_maps::get_process_maps(pid as i32).unwrap_or_default())
    }

    fn mapping(&self, address: u64) -> Option<(&MapRange, Range<u64>)> {
        let mut ranges =
            self.0.iter().map(|map| (map, map.start() as u64..(map.start() + map.size()) as u64));
        ranges.find(|(_, range)| range.contains(&address))
    }

    /// How many bytes from `address` on are in the same mapping.
    pub fn mapped_from(&self, address: u64) -> u64 {
        self.mapping(address).map_or(0, |(_, range)| range.end - address)
    }

    /// None if there is no code at `address`.
    pub fn locate(&self, address: u64, files: &mut Files) -> Option<Address> {
        let (map, range) = self.mapping(address).filter(|(map, _)| map.is_exec())?;
        let file = (map.filename().unwrap_or(Path::new("[generated]")).to_owned(), map.inode);
        let offset = address - range.start + map.offset as u64;
        let linked = files.get(&file).and_then(|binary| {
            let (segment, start) =
                binary.segments.iter().find(|segment| segment.0.contains(&offset))?;
            Some(offset - segment.start + start)
        });
        Some(Address { file, address: linked.unwrap_or(offset) })
    }

    /// Innermost first.
    pub fn unwind(&self, memory: &Memory, files: &mut Files) -> Vec<Address> {
        let Registers { pc, sp, fp } = memory.top.registers;
        let mut read = |address: u64| {
            let from = memory.bytes.get(address.checked_sub(sp).ok_or(())? as usize..).ok_or(())?;
            from.first_chunk().map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        let mut unwinder = UnwinderNative::<Section, MayAllocateDuringUnwind>::new();
        let mut cache = CacheNative::new();
        #[cfg(target_arch = "x86_64")]
        let mut registers = UnwindRegsNative::new(pc, sp, fp);
        #[cfg(target_arch = "aarch64")]
        let mut registers = {
            let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
            UnwindRegsNative::new_with_ptr_auth_mask(mask, memory.top.link, sp, fp)
        };

        let (mut frames, mut known) = (Vec::new(), Vec::new());
        let mut next = match memory.top.is_call {
            true => FrameAddress::from_return_address(pc),
            false => Some(FrameAddress::from_instruction_pointer(pc)),
        };
        while let Some(frame) = next.filter(|_| frames.len() < MOST_FRAMES)
            && let address = frame.address_for_lookup()
            && let Some((place, (_, range))) =
                self.locate(address, files).zip(self.mapping(address))
        {
            if let Some(binary) = files.get(&place.file).filter(|_| !known.contains(&range)) {
                let base = address.wrapping_sub(place.address);
                unwinder.add_module(Module::new(
                    String::new(),
                    range.clone(),
                    base,
                    binary.sections.clone(),
                ));
                known.push(range);
            }
            frames.push(place);
            let caller = unwinder.unwind_frame(frame, &mut registers, &mut cache, &mut read);
            next = caller.ok().flatten().and_then(FrameAddress::from_return_address);
        }
        frames
    }
}
