//! The little that the shim needs from the C library.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;
/// `RTLD_LAZY | RTLD_NOLOAD`.
pub const IF_LOADED: c_int = 5;
/// `O_RDWR | O_CLOEXEC`.
pub const OPEN_FLAGS: c_int = 0o2_000_002;
pub const READ: c_int = 1;
pub const READ_WRITE: c_int = 3;
pub const MAP_SHARED: c_int = 1;
pub const PR_GET_NAME: c_int = 16;

type Hook = Option<extern "C" fn()>;

#[repr(C)]
pub struct DlInfo {
    pub file: *const c_char,
    rest: [usize; 3],
}

// Before glibc 2.34, these are three libraries.
#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {
    pub fn dlvsym(handle: usize, name: *const c_char, version: *const c_char) -> usize;
    pub fn dlopen(file: *const c_char, flags: c_int) -> usize;
    pub safe fn dlerror() -> *const c_char;
    pub safe fn dladdr(address: usize, info: &mut std::mem::MaybeUninit<DlInfo>) -> c_int;
    pub fn dl_iterate_phdr(visit: extern "C" fn(&crate::weak::Object) -> c_int, data: usize);
    pub fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    pub fn close(fd: c_int) -> c_int;
    pub fn mmap(
        at: usize,
        size: usize,
        access: c_int,
        flags: c_int,
        fd: c_int,
        from: usize,
    ) -> isize;
    pub fn munmap(at: *const c_void, size: usize) -> c_int;
    pub fn mprotect(at: usize, size: usize, access: c_int) -> c_int;
    pub fn prctl(option: c_int, ...) -> c_int;
    pub fn syscall(number: c_long, ...) -> c_long;
    pub safe fn getpid() -> u32;
    pub safe fn getpagesize() -> c_int;
    pub safe fn usleep(micros: u32) -> c_int;
    pub safe fn pthread_self() -> u64;
    pub safe fn pthread_atfork(prepare: Hook, parent: Hook, child: Hook) -> c_int;
    pub safe fn pthread_key_create(key: &mut u32, on_exit: extern "C" fn(*const c_void)) -> c_int;
    pub safe fn pthread_key_delete(key: u32) -> c_int;
    pub safe fn pthread_setspecific(key: u32, value: *const c_void) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    fn readlink(path: *const c_char, buffer: *mut u8, size: usize) -> isize;
}

/// Runs `body`, and leaves `errno` as the program had it.
pub fn keeping_errno<T>(body: impl FnOnce() -> T) -> T {
    let errno = __errno_location();
    // SAFETY: the C library keeps each thread's `errno` at this address.
    let before = unsafe { *errno };
    let result = body();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}

pub fn variable(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: the result is null or a C string, and glibc frees no value that it has handed out.
    unsafe { getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) }
}

pub fn link_target<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the call is told the size of the buffer.
    let length = unsafe { readlink(path.as_ptr(), buffer.as_mut_ptr(), buffer.len()) };
    buffer.get(..usize::try_from(length).ok()?)
}

pub fn number(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.trim_ascii().parse().ok()
}
