//! The little that the shim needs from the C library.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::mem::MaybeUninit;

use crate::hooks::arch;
use crate::hooks::objects::Object;

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;
/// `RTLD_LAZY | RTLD_NOLOAD`.
pub const IF_LOADED: c_int = 5;
/// `O_RDWR | O_CLOEXEC`.
pub const OPEN_FLAGS: c_int = 0o2_000_002;
pub const READ: c_int = 1;
pub const READ_WRITE: c_int = 3;
pub const MAP_SHARED: c_int = 1;
pub const PR_SET_NAME: c_int = 15;
pub const PR_GET_NAME: c_int = 16;
pub const PR_SET_PTRACER: c_int = 0x5961_6d61;
pub const PATH_MAX: usize = 4096;
const SIG_SETMASK: c_int = 2;

type Hook = Option<extern "C" fn()>;

#[repr(C)]
pub struct DlInfo {
    pub file: *const c_char,
    base: usize,
    pub symbol: *const c_char,
    address: usize,
}

// Before glibc 2.34, these are three libraries.
#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {
    pub fn dlvsym(handle: usize, name: *const c_char, version: *const c_char) -> usize;
    pub fn dlopen(file: *const c_char, flags: c_int) -> usize;
    pub safe fn dlerror() -> *const c_char;
    safe fn dladdr(address: usize, info: &mut MaybeUninit<DlInfo>) -> c_int;
    pub fn dl_iterate_phdr(visit: extern "C" fn(&Object, usize, usize) -> c_int, data: usize);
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
    pub safe fn on_exit(hook: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    safe fn pthread_getattr_np(thread: u64, attributes: &mut [u64; 16]) -> c_int;
    fn pthread_attr_getstack(attributes: &[u64; 16], low: &mut u64, size: &mut u64) -> c_int;
    fn pthread_attr_destroy(attributes: &mut [u64; 16]) -> c_int;
    safe fn pthread_create(id: &mut u64, _: usize, run: extern "C" fn(usize), _: usize) -> c_int;
    safe fn pthread_sigmask(how: c_int, set: &[u64; 16], before: &mut [u64; 16]) -> c_int;
    fn realpath(path: *const c_char, resolved: *mut u8) -> *const c_char;
    safe fn __errno_location() -> *mut c_int;
    static environ: *const *const c_char;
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

/// Each `NAME=value` of the environment. No other thread may change it meanwhile.
pub fn environment() -> impl Iterator<Item = &'static [u8]> {
    (0..).map_while(|index| {
        // SAFETY: it is null, or a list of C strings that ends with null.
        unsafe {
            let entry = (!environ.is_null()).then(|| *environ.add(index))?;
            Some(CStr::from_ptr(entry.as_ref()?).to_bytes())
        }
    })
}

pub fn link_target<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the call is told the size of the buffer.
    let length = unsafe { readlink(path.as_ptr(), buffer.as_mut_ptr(), buffer.len()) };
    buffer.get(..usize::try_from(length).ok()?)
}

pub fn describe(address: usize) -> Option<DlInfo> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` has filled it in.
    (dladdr(address, &mut info) != 0).then(|| unsafe { info.assume_init() })
}

/// The path with no link in it, or as it is if the file is gone.
pub fn real_path<'a>(path: &'a CStr, buffer: &'a mut [u8; PATH_MAX]) -> &'a [u8] {
    // SAFETY: the buffer has the size that the call needs, and the result is null or a C string.
    let resolved = unsafe { realpath(path.as_ptr(), buffer.as_mut_ptr()).as_ref() };
    // SAFETY: as above.
    resolved.map_or(path, |start| unsafe { CStr::from_ptr(start) }).to_bytes()
}

/// The lowest address of the calling thread's stack, and the one after its highest.
pub fn stack_bounds() -> Option<(u64, u64)> {
    let (mut attributes, mut low, mut size) = ([0; 16], 0, 0);
    (pthread_getattr_np(pthread_self(), &mut attributes) == 0).then_some(())?;
    // SAFETY: the attributes have just been filled in.
    unsafe {
        pthread_attr_getstack(&attributes, &mut low, &mut size);
        pthread_attr_destroy(&mut attributes);
    }
    Some((low, low + size))
}

/// Starts a thread to which none of the program's signals can go.
pub fn spawn(run: extern "C" fn(usize), argument: usize) -> bool {
    let mut mask = [0; 16];
    pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut mask);
    let started = pthread_create(&mut 0, 0, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &mask, &mut [0; 16]);
    started
}

/// Sleeps until another process wakes `word`, unless it no longer has this value.
pub fn sleep_while(word: &std::sync::atomic::AtomicU32, value: u32) {
    const FUTEX_WAIT: usize = 0;
    // SAFETY: the call only reads the word.
    unsafe { syscall(arch::SYS_FUTEX, word.as_ptr(), FUTEX_WAIT, value as usize, 0usize) };
}

pub fn number(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.trim_ascii().parse().ok()
}

/// Maps a part of a file at an address that is a multiple of `alignment`.
///
/// # Safety
/// `fd` must be open.
pub unsafe fn map_aligned(size: usize, alignment: usize, fd: c_int, from: usize) -> Option<usize> {
    const MAP_FIXED: c_int = 0x10;
    const PRIVATE_ANONYMOUS: c_int = 0x22;
    // SAFETY: the second mapping replaces only a part of the first, which is new.
    unsafe {
        let room = usize::try_from(mmap(0, size + alignment, 0, PRIVATE_ANONYMOUS, -1, 0)).ok()?;
        let start = room.next_multiple_of(alignment);
        usize::try_from(mmap(start, size, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, from)).ok()
    }
}
