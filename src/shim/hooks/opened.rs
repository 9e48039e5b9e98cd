//! Libraries that the program opens while it runs.
//!
//! The opener must call `dlsym` before it can use a library, so that is when the library is looked
//! at. Its references to the driver and to NCCL are then bound to stubs for the very functions that
//! it would have had without the shim. That matters in two cases:
//!
//! - It has its own copy of one of them, while the shim has only one symbol for each call.
//! - It was opened with `RTLD_DEEPBIND`, so the loader has bound it straight to them and to the real
//!   `dlsym`. Calls that its constructors made were not seen.

use std::arch::naked_asm;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::exports::Export;
use super::imports::Import;
use super::objects::{self, Object};
use super::{arch, lookup};
use crate::process::attach;
use crate::process::local::Local;
use crate::process::sys::{self, RTLD_DEFAULT, RTLD_NEXT};
use crate::progress::unknown;

const RTLD_NOLOAD: c_int = 4;
const RTLD_DEEPBIND: c_int = 8;

unsafe extern "C" {
    fn dlclose(handle: usize) -> c_int;
}

/// The real `dlopen` takes its search path from its return address, so it is reached by a jump.
#[unsafe(naked)]
#[unsafe(export_name = "dlopen")]
extern "C" fn dlopen_stub() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 24; .cfi_def_cfa_offset 32",
        "mov [rsp], rdi; mov [rsp + 8], rsi; call {opening}; mov rdi, [rsp]; mov rsi, [rsp + 8]",
        "add rsp, 24; .cfi_def_cfa_offset 8",
        "jmp rax",
        ".cfi_endproc",
        opening = sym opening,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24",
        "stp x0, x1, [sp, 16]; bl {opening}; mov x16, x0; ldp x0, x1, [sp, 16]",
        "ldp x29, x30, [sp], 32; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        opening = sym opening,
    );
}

/// Gives the next `dlopen`.
extern "C" fn opening(_file: usize, flags: c_int) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    catch_up();
    if flags & RTLD_NOLOAD == 0 {
        let mut count = 0;
        objects::find(|_| {
            count += 1;
            false
        });
        Local::own().opened.set((count + 1, flags & RTLD_DEEPBIND != 0));
        Export::unbind_local();
    }
    if NEXT.load(Relaxed) == 0 {
        NEXT.store(lookup::find(RTLD_NEXT, c"dlopen").unwrap_or(0), Relaxed);
    }
    NEXT.load(Relaxed)
}

/// Looks at what the calling thread has just opened, if anything.
#[inline]
pub fn catch_up() {
    let (first, is_deep) = Local::own().opened.take();
    if let Some(first) = first.checked_sub(1) {
        sys::keeping_errno(|| look_at(first, is_deep));
    }
}

#[cold]
fn look_at(first: usize, is_deep: bool) {
    let (mut index, mut is_linked) = (0, is_deep);
    objects::find(|object| {
        index += 1;
        if index > first {
            // All that is loaded before the process's first call is looked at then.
            attach::process().into_iter().for_each(|_| unknown::look_in(object));
            // SAFETY: the object is loaded, and only the names of its imports are read.
            is_linked =
                is_linked || unsafe { object.imports() }.any(|import| export_of(&import).is_some());
        }
        false
    });
    // The library and its dependencies all find their symbols in the library's scope.
    let Some(library) = nth_object(first).filter(|_| is_linked) else { return };
    keeping_loaded(library, |scope| {
        for object in (first..).map_while(nth_object) {
            keeping_loaded(object, |_| redirect(object, scope, is_deep));
        }
    });
}

/// The loader cannot be called while its list is being walked, so each object is found afresh.
fn nth_object(index: usize) -> Option<Object> {
    let mut indices = 0..;
    objects::find(|_| indices.next() == Some(index))
}

fn keeping_loaded(object: Object, use_handle: impl FnOnce(usize)) {
    // SAFETY: the path is a C string, and the handle is closed once.
    unsafe {
        let handle = sys::dlopen(object.path().as_ptr(), sys::IF_LOADED);
        if handle != 0 {
            use_handle(handle);
            dlclose(handle);
        }
    }
}

fn export_of(import: &Import) -> Option<&'static Export> {
    import.may_be_cuda().then(|| Export::named(import.name()))?
}

fn redirect(object: Object, scope: usize, is_deep: bool) {
    let stand_in = |import: &Import| {
        if is_deep && import.is_undefined && import.name() == c"dlsym" {
            return Some(arch::dlsym as *const () as usize);
        }
        let export = export_of(import)?;
        // A definition in the global scope comes first, and the shim's symbol leads to it.
        let is_local = || {
            lookup::find(RTLD_DEFAULT, export.name).is_some_and(|first| export.is_at(first))
                && lookup::find(RTLD_NEXT, export.name).is_none()
        };
        (if is_deep { import.is_undefined } else { is_local() }).then_some(())?;
        export.binding().stub_for(lookup::find(scope, export.name)?)
    };
    // SAFETY: the object is loaded, and each stand-in behaves as the function that it replaces.
    unsafe {
        for import in object.imports() {
            stand_in(&import).into_iter().for_each(|address| object.write(import.place, address));
        }
    }
}
