//! A dump's tables. Each hangs from one row of another, which its section's link and info name.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{ELFMAG, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use super::Error;

const CUDA_MACHINE: u16 = 190;
const CORE_FILE: u16 = 4;
const STRING_TABLE: u32 = 3;
const FIRST_TYPE: u32 = 0x8000_0000;
const NEWEST_VERSION: u8 = 8;
const MOST_DEVICES: usize = 256;
const LONGEST_TEXT: usize = 256;

/// The tables that are read, by their section type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Table {
    Cubin = 7,
    Backtrace = 8,
    Device = 9,
    Context = 10,
    Sm = 11,
    Grid = 12,
    Block = 13,
    Warp = 14,
    Lane = 15,
    Module = 16,
}

impl Table {
    fn of(section_type: u32) -> Option<Self> {
        use Table::*;
        [Cubin, Backtrace, Device, Context, Sm, Grid, Block, Warp, Lane, Module]
            .into_iter()
            .find(|&table| section_type == FIRST_TYPE + table as u32)
    }

    /// The size of a row in the oldest drivers. Newer ones add fields at the end.
    fn shortest_row(self) -> usize {
        match self {
            Self::Cubin => 1,
            Self::Sm | Self::Module => 8,
            Self::Backtrace | Self::Block => 24,
            Self::Warp => 32,
            Self::Context => 40,
            Self::Lane => 48,
            Self::Device => 72,
            Self::Grid => 104,
        }
    }
}

/// A field that an older driver does not write reads as zero.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    section: u32,
    index: u32,
    bytes: &'a [u8],
}

impl Row<'_> {
    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
    }

    pub fn u32(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.field(offset))
    }

    pub fn u64(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.field(offset))
    }

    pub fn xyz(&self, offset: usize) -> [u32; 3] {
        [0, 4, 8].map(|step| self.u32(offset + step))
    }
}

struct Section<'a> {
    index: u32,
    row_size: usize,
    bytes: &'a [u8],
}

pub struct Tables<'a> {
    /// By type, link and info.
    sections: HashMap<(Table, u32, u32), Section<'a>>,
    strings: &'a [u8],
}

impl<'a> Tables<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = header(bytes)?;
        let headers = header.section_headers(LE, bytes).map_err(|_| Error::Cut)?;
        // The driver writes the list of sections last.
        if headers.is_empty() {
            return Err(Error::Cut);
        }
        let names = header.shstrndx(LE, bytes).ok();
        let (mut tables, mut total) = (Self { sections: HashMap::new(), strings: &[] }, 0);
        for (index, section) in (0..).zip(headers) {
            let section_type = section.sh_type(LE).0;
            if section_type == STRING_TABLE && names != Some(index) {
                tables.strings = section.data(LE, bytes).map_err(|_| Error::Cut)?;
            }
            let Some(table) = Table::of(section_type).filter(|_| section.sh_size(LE) > 0) else {
                continue;
            };
            let data = section.data(LE, bytes).map_err(|_| Error::Cut)?;
            // This keeps the work in proportion to the file's size.
            total += data.len();
            if total > bytes.len() {
                return Err(Error::Damaged("its sections overlap"));
            }
            let row_size = section.sh_entsize(LE) as usize;
            if table != Table::Cubin
                && (row_size < table.shortest_row() || data.len() % row_size != 0)
            {
                return Err(Error::Damaged("a table has rows of the wrong size"));
            }
            let key = (table, section.sh_link(LE), section.sh_info(LE));
            tables.sections.insert(key, Section { index, row_size, bytes: data });
        }
        Ok(tables)
    }

    pub fn devices(&self) -> Result<Vec<Row<'a>>, Error> {
        let top = Row { section: 0, index: 0, bytes: &[] };
        let devices: Vec<_> = self.rows(Table::Device, top).take(MOST_DEVICES + 1).collect();
        match devices.len() {
            1..=MOST_DEVICES => Ok(devices),
            _ => Err(Error::Damaged("it has no usable table of devices")),
        }
    }

    pub fn rows(&self, table: Table, parent: Row) -> impl Iterator<Item = Row<'a>> + use<'a, '_> {
        self.sections.get(&(table, parent.section, parent.index)).into_iter().flat_map(|section| {
            let rows = (0..).zip(section.bytes.chunks_exact(section.row_size));
            rows.map(|(index, bytes)| Row { section: section.index, index, bytes })
        })
    }

    /// A module's code, with the addresses that it has on the GPU.
    pub fn cubin(&self, module: Row) -> Option<&'a [u8]> {
        Some(self.sections.get(&(Table::Cubin, module.section, module.index))?.bytes)
    }

    pub fn text(&self, offset: u64) -> Option<String> {
        text_at(self.strings, offset, LONGEST_TEXT)
    }
}

/// The text that starts at an offset in a string table, unless it is empty.
pub fn text_at(strings: &[u8], offset: u64, longest: usize) -> Option<String> {
    let rest = strings.get(usize::try_from(offset).ok()?..)?;
    let text = rest[..rest.len().min(longest)].split(|&byte| byte == 0).next()?;
    (!text.is_empty()).then(|| String::from_utf8_lossy(text).into_owned())
}

fn header(bytes: &[u8]) -> Result<&FileHeader64<LE>, Error> {
    if !bytes.starts_with(&ELFMAG) {
        return Err(Error::Foreign(if bytes.is_empty() { "empty" } else { "not an ELF file" }));
    }
    if bytes.len() < size_of::<FileHeader64<LE>>() {
        return Err(Error::Cut);
    }
    let header = FileHeader64::<LE>::parse(bytes)
        .map_err(|_| Error::Foreign("an ELF file for another kind of machine"))?;
    match (header.e_machine(LE).0 == CUDA_MACHINE, header.e_type(LE).0 == CORE_FILE) {
        (false, true) => Err(Error::Foreign("a core dump of the host, which gdb reads")),
        (false, false) => Err(Error::Foreign("a program or library for the host")),
        (true, false) => Err(Error::Foreign("a cubin")),
        _ if header.e_ident.abi_version > NEWEST_VERSION => {
            Err(Error::Newer(header.e_ident.abi_version))
        }
        _ => Ok(header),
    }
}
