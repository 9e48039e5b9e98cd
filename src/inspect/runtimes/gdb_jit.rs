//! GDB's JIT interface: a list in the process of small ELF objects, which describe generated code.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use addr2line::{Context, gimli};
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader, Sym};
use object::{NativeEndian, Object, ObjectSection, RelocationKind, RelocationTarget};

use crate::inspect::space::Space;
use crate::inspect::symbols::{self, Place};

pub const DESCRIPTOR: &str = "__jit_debug_descriptor";
const LARGEST_OBJECT: u64 = 1 << 28;

/// Where an object lies in the process, and its size.
type Image = (u64, u64);

#[derive(Default)]
pub struct Index {
    /// The entries of the list that have been read.
    entries: HashSet<u64>,
    /// By the start of each loaded section: its end, and the object that describes it.
    sections: BTreeMap<u64, (u64, Image)>,
}

impl Index {
    /// Reads the objects that are new. They are put at the head of the list.
    pub fn update(&mut self, space: &Space, descriptor: u64) -> Option<()> {
        let (mut entry, mut new) = (space.word(descriptor + 16)?, HashSet::new());
        while entry != 0 && !self.entries.contains(&entry) && new.insert(entry) {
            let image = (space.word(entry + 16)?, space.word(entry + 24)?);
            for section in loaded_sections(space, image.0).unwrap_or_default() {
                self.sections.insert(section.start, (section.end, image));
            }
            entry = space.word(entry)?;
        }
        self.entries.extend(new);
        Some(())
    }

    pub fn has(&self, address: u64) -> bool {
        self.image_of(address).is_some()
    }

    fn image_of(&self, address: u64) -> Option<Image> {
        let (_, &(end, image)) = self.sections.range(..=address).next_back()?;
        (address < end && image.1 <= LARGEST_OBJECT).then_some(image)
    }

    /// Innermost first: several where functions were inlined.
    pub fn places(&self, space: &Space, address: u64) -> Option<Vec<Place>> {
        let (start, size) = self.image_of(address)?;
        let image = space.read(start, size as usize).ok()?;
        let elf = ElfFile64::<NativeEndian>::parse(&*image).ok()?;
        let load =
            |id: gimli::SectionId| Ok::<_, ()>(relocated(&elf, id.name()).unwrap_or_default());
        let sections = gimli::DwarfSections::load(load).ok()?;
        let dwarf =
            sections.borrow(|section| gimli::EndianSlice::new(section, gimli::LittleEndian));
        let lines = Context::from_dwarf(dwarf).ok()?;
        Some(symbols::inlined(lines.find_frames(address).skip_all_loads().ok()?))
    }
}

/// The JIT compiler has written into the object's headers where it put each section.
fn loaded_sections(space: &Space, image: u64) -> Option<Vec<Range<u64>>> {
    type Section = SectionHeader64<NativeEndian>;
    let header = space.read(image, size_of::<FileHeader64<NativeEndian>>()).ok()?;
    let header = FileHeader64::<NativeEndian>::parse(&*header).ok()?;
    let length = usize::from(header.e_shnum(NativeEndian)) * size_of::<Section>();
    let table = space.read(image.checked_add(header.e_shoff(NativeEndian))?, length).ok()?;
    let sections = object::slice_from_all_bytes::<Section>(&table).ok()?.iter().map(|section| {
        let start = section.sh_addr(NativeEndian);
        start..start.saturating_add(section.sh_size(NativeEndian))
    });
    Some(sections.filter(|range| range.start != 0 && !range.is_empty()).collect())
}

/// A section as a linker would leave it. The `object` crate relocates as if nothing were loaded.
fn relocated(elf: &ElfFile64<NativeEndian>, name: &str) -> Option<Vec<u8>> {
    let section = elf.section_by_name(name)?;
    let mut bytes = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        (relocation.kind() == RelocationKind::Absolute).then_some(())?;
        let table = elf.elf_symbol_table();
        let symbol = table.symbol(index).ok()?;
        let home = elf.section_by_index(table.symbol_section(NativeEndian, symbol, index).ok()??);
        let value = home.ok()?.address().wrapping_add(symbol.st_value(NativeEndian));
        let value = value.wrapping_add_signed(relocation.addend()).to_le_bytes();
        let value = value.get(..usize::from(relocation.size() / 8))?;
        bytes.get_mut(offset as usize..)?.get_mut(..value.len())?.copy_from_slice(value);
    }
    Some(bytes)
}
