//! The library that `watch` preloads. It notes driver calls in the record, and passes them on.
//!
//! It is in every process of the program, so it takes no lock, allocates nothing and, as
//! embedded, has no standard library: that would bring a `libgcc_s` in ahead of the program's own.

#![cfg_attr(embedded, no_std)]

#[cfg(embedded)]
extern crate core as std;

#[macro_use]
#[path = "../abi/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tool uses the rest")]
mod abi;

mod arch;
mod attach;
mod binding;
mod call;
mod callback;
mod exports;
mod failure;
mod getter;
mod local;
mod lookup;
mod polling;
mod sys;
mod weak;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = attach::on_exit;

extern "C" fn on_load() {
    sys::pthread_atfork(None, None, Some(attach::on_fork));
    weak::unbind();
}

/// AddressSanitizer refuses to start behind a preloaded library, unless told that it may.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[cfg(embedded)]
#[panic_handler]
fn on_panic(_: &std::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
