//! Following a library that is opened with `RTLD_DEEPBIND`.
//!
//! The loader binds such a library straight to the driver and to the real `dlsym`. The opener must
//! call `dlsym` before it can use the library, so that is when those references are redirected.
//! Calls that the library's constructors make are not seen.

use std::arch::naked_asm;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::hooks::exports::Export;
use crate::hooks::objects::{self, Object};
use crate::hooks::{arch, lookup};
use crate::process::sys::{self, RTLD_NEXT};

const RTLD_DEEPBIND: c_int = 8;

/// The thread that has just opened such a library, and how many objects there were before.
static OPENER: AtomicU64 = AtomicU64::new(0);
static FIRST_NEW: AtomicUsize = AtomicUsize::new(0);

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
    if flags & RTLD_DEEPBIND != 0 {
        let mut count = 0;
        objects::find(|_| {
            count += 1;
            false
        });
        FIRST_NEW.store(count, Relaxed);
        OPENER.store(sys::pthread_self(), Relaxed);
    }
    if NEXT.load(Relaxed) == 0 {
        NEXT.store(lookup::find(RTLD_NEXT, c"dlopen").unwrap_or(0), Relaxed);
    }
    NEXT.load(Relaxed)
}

/// Redirects what the calling thread has just opened with `RTLD_DEEPBIND`, if anything.
#[inline]
pub fn catch_up() {
    let opener = OPENER.load(Relaxed);
    if opener != 0 && opener == sys::pthread_self() {
        OPENER.store(0, Relaxed);
        let objects = (FIRST_NEW.load(Relaxed)..).map_while(nth_object);
        sys::keeping_errno(|| objects.for_each(redirect));
    }
}

/// The loader cannot be called while its list is being walked, so each object is found afresh.
fn nth_object(index: usize) -> Option<Object> {
    let mut indices = 0..;
    objects::find(|_| indices.next() == Some(index))
}

fn redirect(object: Object) {
    // SAFETY: the path is a C string. The handle keeps the object loaded meanwhile.
    let handle = unsafe { sys::dlopen(object.path().as_ptr(), sys::IF_LOADED) };
    if handle == 0 {
        return;
    }
    let stand_in = |name: &CStr| match name.to_bytes() {
        b"dlsym" => Some(arch::dlsym as *const () as usize),
        [b'c', b'u', ..] | [b'n', b'c', ..] => {
            Export::named(name)?.binding().stub_for(lookup::find(handle, name)?)
        }
        _ => None,
    };
    // SAFETY: the object is loaded, and each stand-in behaves as the function that it replaces.
    unsafe {
        for import in object.imports().filter(|import| import.is_undefined) {
            stand_in(import.name())
                .into_iter()
                .for_each(|address| object.write(import.place, address));
        }
        dlclose(handle);
    }
}
