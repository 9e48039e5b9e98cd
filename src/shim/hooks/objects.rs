//! The executable and the libraries that the loader has mapped.

use std::ffi::{CStr, c_char, c_int};
use std::slice;

use crate::process::sys;

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const NT_GNU_BUILD_ID: u32 = 3;

/// The start of a `dl_phdr_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Object {
    pub base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
    loads: u64,
    unloads: u64,
}

#[repr(C)]
pub struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    pub address: usize,
    physical_address: usize,
    file_size: usize,
    pub size: usize,
    alignment: usize,
}

/// The first object that is `wanted`. This takes the loader's lock for a moment.
pub fn find(mut wanted: impl FnMut(&Object) -> bool) -> Option<Object> {
    type Search<'a> = (&'a mut dyn FnMut(&Object) -> bool, Option<Object>);
    extern "C" fn visit(object: &Object, _size: usize, search: usize) -> c_int {
        // SAFETY: it is the pointer that was passed below.
        let (wanted, found) = unsafe { &mut *(search as *mut Search) };
        *found = wanted(object).then_some(*object);
        found.is_some().into()
    }
    let mut search: Search = (&mut wanted, None);
    // SAFETY: the search outlives the call.
    unsafe { sys::dl_iterate_phdr(visit, &raw mut search as usize) };
    search.1
}

pub fn containing(address: u64) -> Option<Object> {
    find(|object| {
        let offset = (address as usize).wrapping_sub(object.base);
        let mut loaded = object.segments().iter().filter(|segment| segment.kind == PT_LOAD);
        loaded.any(|segment| offset.wrapping_sub(segment.address) < segment.size)
    })
}

/// How many objects have been unloaded.
pub fn unloaded() -> u64 {
    find(|_| true).map_or(0, |object| object.unloads)
}

impl Object {
    fn segments(&self) -> &[Segment] {
        // SAFETY: only the loader makes an object, and it counts the segments rightly.
        unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) }
    }

    pub fn segment(&self, kind: u32) -> Option<&Segment> {
        self.segments().iter().find(|segment| segment.kind == kind)
    }

    fn name(&self) -> &CStr {
        // SAFETY: the loader gives a C string.
        unsafe { CStr::from_ptr(self.name) }
    }

    pub fn is_executable(&self) -> bool {
        self.name().is_empty()
    }

    pub fn path(&self) -> &CStr {
        if self.is_executable() { c"/proc/thread-self/exe" } else { self.name() }
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.segments().iter().filter(|segment| segment.kind == PT_NOTE).find_map(|segment| {
            let start = (self.base + segment.address) as *const u8;
            // SAFETY: the segment is mapped.
            let mut notes = unsafe { slice::from_raw_parts(start, segment.size) };
            loop {
                let field = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?));
                let (name, size) = (field(0)? as usize, field(4)? as usize);
                let contents = notes.get(12 + name.next_multiple_of(4)..)?;
                if field(8)? == NT_GNU_BUILD_ID && notes.get(12..12 + name)? == b"GNU\0" {
                    return contents.get(..size);
                }
                notes = contents.get(size.next_multiple_of(4)..)?;
            }
        })
    }
}
