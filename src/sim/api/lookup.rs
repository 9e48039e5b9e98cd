//! `cuGetProcAddress`, and the later versions and per-thread variants that it can hand out.
//!
//! A per-thread default stream is the legacy one here.

use std::ffi::{CStr, c_char};

use super::{Out, put};
use crate::abi::{Call, Code};
use crate::world::Id;

const PER_THREAD_DEFAULT_STREAM: u64 = 2;
const SYMBOL_NOT_FOUND: u32 = 1;

unsafe extern "C" {
    fn dlopen(file: *const c_char, flags: i32) -> usize;
    fn dlvsym(handle: usize, name: *const c_char, version: *const c_char) -> usize;
    safe fn cuCtxCreate_v2(out: Out<Id>, flags: u32, device: i32) -> Code;
    safe fn cuCtxSynchronize() -> Code;
}

/// Defines each name as another that takes the same arguments.
macro_rules! aliases {
    ($($alias:ident = $original:ident($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $alias($($argument: usize),*) -> Code {
            unsafe extern "C" {
                fn $original($($argument: usize),*) -> Code;
            }
            // SAFETY: each argument fits in a word, and is passed on as it came.
            unsafe { $original($($argument),*) }
        }
    )*};
}

aliases! {
    cuLaunchKernel_ptsz = cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
    cuLaunchHostFunc_ptsz = cuLaunchHostFunc(stream, function, data);
    cuStreamSynchronize_ptsz = cuStreamSynchronize(stream);
    cuMemcpyDtoH_v2_ptds = cuMemcpyDtoH_v2(to, from, bytes);
    cuMemcpyDtoHAsync_v2_ptsz = cuMemcpyDtoHAsync_v2(to, from, bytes, stream);
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v3(
    out: Out<Id>,
    _affinities: usize,
    _count: i32,
    flags: u32,
    device: i32,
) -> Code {
    cuCtxCreate_v2(out, flags, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v4(out: Out<Id>, _parameters: usize, flags: u32, device: i32) -> Code {
    cuCtxCreate_v2(out, flags, device)
}

/// Only the current context can be named.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize_v2(_context: Id) -> Code {
    cuCtxSynchronize()
}

/// The newest version of a function that a CUDA release knows.
fn newest(name: &str, cuda_version: i32) -> u8 {
    Call::named(name.as_bytes()).and_then(|call| call.version_for(cuda_version as u32)).unwrap_or(2)
}

/// One of this library's own functions. Like the real driver, it hands out nothing that is preloaded.
fn own(name: &str) -> Option<usize> {
    const RTLD_NEXT: usize = usize::MAX;
    const IF_LOADED: i32 = 5;
    let version = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    let name = format!("{name}\0");
    // SAFETY: all are C strings, and that is the signature of the C library's own `dlsym`.
    let address = unsafe {
        type Dlsym = unsafe extern "C" fn(usize, *const u8) -> usize;
        let dlsym = std::mem::transmute::<usize, Option<Dlsym>>(dlvsym(
            RTLD_NEXT,
            c"dlsym".as_ptr(),
            version.as_ptr(),
        ))?;
        dlsym(dlopen(c"libcuda.so.1".as_ptr(), IF_LOADED), name.as_ptr())
    };
    (address != 0).then_some(address)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress(
    name: *const c_char,
    out: Out<usize>,
    cuda_version: i32,
    flags: u64,
) -> Code {
    // SAFETY: the API takes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let streams: &[&str] =
        if flags & PER_THREAD_DEFAULT_STREAM != 0 { &["_ptsz", "_ptds", ""] } else { &[""] };
    let found = (1..=newest(&name, cuda_version)).rev().find_map(|version| {
        let version = if version > 1 { format!("_v{version}") } else { String::new() };
        streams.iter().find_map(|stream| own(&format!("{name}{version}{stream}")))
    });
    Code::of(put(out, found.unwrap_or(0)).and(found.map(drop).ok_or(Code::NOT_FOUND)))
}

/// This version tells of a missing function through `status`, and succeeds.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    out: Out<usize>,
    cuda_version: i32,
    flags: u64,
    status: Out<u32>,
) -> Code {
    // SAFETY: the API takes a C string.
    let result = unsafe { cuGetProcAddress(name, out, cuda_version, flags) };
    let _ = put(status, if result == Code::NOT_FOUND { SYMBOL_NOT_FOUND } else { 0 });
    if result == Code::NOT_FOUND { Code::SUCCESS } else { result }
}
