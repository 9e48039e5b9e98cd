//! Undoing weak references to a driver that is not there.
//!
//! A program may test a weak `cuInit` for null to learn whether it has a driver, and the loader
//! has by now bound that reference to the shim.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::exports::Export;
use crate::objects::{self, Object};
use crate::sys;

const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const STB_WEAK: u8 = 2;

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    rest: [u8; 19],
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

pub fn unbind() {
    sys::keeping_errno(|| {
        objects::find(|object| {
            // SAFETY: the loader has loaded and relocated the object.
            unsafe { object.unbind() };
            false
        })
    });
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

    unsafe fn unbind(&self) -> Option<()> {
        let (names, symbols) = (self.table::<c_char>(DT_STRTAB)?, self.table::<Symbol>(DT_SYMTAB)?);
        let count = self.dynamic(DT_RELASZ)? / size_of::<Relocation>();
        // SAFETY: the loader has just used these tables in the same way.
        unsafe {
            let relocations = slice::from_raw_parts(self.table::<Relocation>(DT_RELA)?, count);
            for relocation in relocations.get(self.dynamic(DT_RELACOUNT).unwrap_or(0)..)? {
                let symbol = &*symbols.add(relocation.symbol as usize);
                let place = (self.base + relocation.offset) as *mut usize;
                if symbol.info >> 4 == STB_WEAK
                    && let name = CStr::from_ptr(names.add(symbol.name as usize))
                    && name.to_bytes().starts_with(b"cu")
                    && let Some(export) = Export::named(name)
                    && place.read_unaligned() == export.stub as usize
                    && export.hidden_from(place as usize).is_none()
                {
                    sys::dlerror();
                    self.clear(place);
                }
            }
        }
        Some(())
    }

    /// # Safety
    /// `place` must be one that the loader has relocated in this object.
    unsafe fn clear(&self, place: *mut usize) {
        let page_of = |address: usize| address & !(sys::getpagesize() as usize - 1);
        let page = page_of(place as usize);
        let read_only = self.segment(PT_GNU_RELRO).is_some_and(|segment| {
            let start = self.base + segment.address;
            (page_of(start)..page_of(start + segment.size)).contains(&page)
        });
        // SAFETY: the page holds data, and is left as it was found.
        unsafe {
            if sys::mprotect(page, 1, sys::READ_WRITE) == 0 {
                place.write_unaligned(0);
            }
            if read_only {
                sys::mprotect(page, 1, sys::READ);
            }
        }
    }
}
