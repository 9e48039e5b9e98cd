//! The places where the loader has put the addresses of an object's symbols.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::hooks::lookup;
use crate::hooks::objects::Object;
use crate::process::sys;

const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const STB_WEAK: u8 = 2;

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    rest: [u64; 2],
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

pub struct Import {
    name: *const c_char,
    pub place: *mut usize,
    pub is_weak: bool,
    pub is_undefined: bool,
    /// Whether it is only ever called through, and so cannot be tested for null.
    pub is_in_plt: bool,
}

impl Import {
    /// Whether its name begins as those of the driver and of NCCL do. Most are ruled out so cheaply.
    pub fn may_be_cuda(&self) -> bool {
        // SAFETY: it is a C string, which is read no further than its end.
        unsafe { lookup::may_be_cuda(self.name) }
    }

    pub fn name(&self) -> &CStr {
        // SAFETY: it points into the string table of an object that is loaded.
        unsafe { CStr::from_ptr(self.name) }
    }
}

impl Object {
    fn dynamic(&self, tag: usize) -> Option<usize> {
        let segment = self.segment(PT_DYNAMIC)?;
        let start = (self.base + segment.address) as *const [usize; 2];
        // SAFETY: the segment is mapped, and is made of tags with their values.
        let entries = unsafe { slice::from_raw_parts(start, segment.size / 16) };
        let mut entries = entries.iter().take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader makes these addresses absolute only where it can write to them.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let address = self.dynamic(tag).filter(|&address| address != 0)?;
        Some(if address < self.base { self.base + address } else { address } as *const T)
    }

    /// # Safety
    /// The object must stay loaded, and a place may be used only once the loader has relocated it.
    pub unsafe fn imports(&self) -> impl Iterator<Item = Import> {
        let tables = self.table::<c_char>(DT_STRTAB).zip(self.table::<Symbol>(DT_SYMTAB));
        let relocations = move |start, size, skipped: usize| {
            let count = self.dynamic(size)? / size_of::<Relocation>();
            // SAFETY: the loader has used these tables in the same way.
            unsafe { slice::from_raw_parts(self.table::<Relocation>(start)?, count) }.get(skipped..)
        };
        let data = relocations(DT_RELA, DT_RELASZ, self.dynamic(DT_RELACOUNT).unwrap_or(0));
        let both = [(data, false), (relocations(DT_JMPREL, DT_PLTRELSZ, 0), true)];
        both.into_iter().flat_map(move |(relocations, is_in_plt)| {
            relocations.into_iter().flatten().filter_map(move |relocation| {
                let (names, symbols) = tables?;
                // SAFETY: as above.
                let symbol = unsafe { &*symbols.add(relocation.symbol as usize) };
                Some(Import {
                    name: names.wrapping_add(symbol.name as usize),
                    place: (self.base + relocation.offset) as *mut usize,
                    is_weak: symbol.info >> 4 == STB_WEAK,
                    is_undefined: symbol.section == 0,
                    is_in_plt,
                })
            })
        })
    }

    /// # Safety
    /// `place` must be one that the loader has relocated in this object.
    pub unsafe fn write(&self, place: *mut usize, address: usize) {
        let page_of = |address: usize| address & !(sys::getpagesize() as usize - 1);
        let page = page_of(place as usize);
        let read_only = self.segment(PT_GNU_RELRO).is_some_and(|segment| {
            let start = self.base + segment.address;
            (page_of(start)..page_of(start + segment.size)).contains(&page)
        });
        // SAFETY: the page holds data, and is left as it was found.
        unsafe {
            if sys::mprotect(page, 1, sys::READ_WRITE) == 0 {
                place.write_unaligned(address);
            }
            if read_only {
                sys::mprotect(page, 1, sys::READ);
            }
        }
    }
}
