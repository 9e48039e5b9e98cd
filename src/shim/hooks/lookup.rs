//! The ways in which a program finds a driver function: linking, `dlsym` and `cuGetProcAddress`.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::abi::unwrapped::may_end_or_capture;
use crate::abi::{Call, KNOWN_CUDA_VERSION};
use crate::hooks::arch::{self, Arguments};
use crate::hooks::binding::Binding;
use crate::hooks::exports::Export;
use crate::hooks::{getter, opened};
use crate::process::sys::{self, RTLD_DEFAULT, RTLD_NEXT};
use crate::progress::unknown;

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

/// What `dlsym` is to do: jump to `pass_to`, or else return `answer`.
#[repr(C)]
pub struct Route {
    answer: usize,
    pass_to: usize,
}

fn real_dlsym() -> usize {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    if REAL.load(Relaxed) == 0 {
        // SAFETY: both are C strings. Every glibc still has `dlsym` under its first version.
        let real =
            unsafe { sys::dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), arch::OLDEST_GLIBC.as_ptr()) };
        REAL.store(real, Relaxed);
    }
    REAL.load(Relaxed)
}

/// The `dlsym` that the program would call without the shim. It may be another library's hook.
fn next_dlsym() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    if NEXT.load(Relaxed) == 0 {
        NEXT.store(find(RTLD_NEXT, c"dlsym").unwrap_or_else(real_dlsym), Relaxed);
    }
    NEXT.load(Relaxed)
}

/// What `dlsym` gives the shim itself.
pub fn find(handle: usize, name: &CStr) -> Option<usize> {
    find_with(real_dlsym(), handle, name)
}

fn find_with(dlsym: usize, handle: usize, name: &CStr) -> Option<usize> {
    type Dlsym = unsafe extern "C" fn(usize, *const c_char) -> usize;
    // SAFETY: that is its signature, and the handle is a special one or came from `dlopen`.
    let address =
        unsafe { std::mem::transmute::<usize, Option<Dlsym>>(dlsym)?(handle, name.as_ptr()) };
    (address != 0).then_some(address)
}

impl Export {
    pub fn is_at(&self, address: usize) -> bool {
        self.stub as usize == address
    }

    /// The definition in a loaded library or its dependencies. The library then stays loaded.
    fn find_in(&self, library: *const c_char) -> Option<usize> {
        // SAFETY: both callers pass a C string.
        let handle = unsafe { sys::dlopen(library, sys::IF_LOADED) };
        (handle != 0).then(|| find(handle, self.name))?.filter(|&address| !self.is_at(address))
    }

    /// The definition that code at `caller` would find if the shim were not there.
    pub fn hidden_from(&self, caller: usize) -> Option<usize> {
        find(RTLD_NEXT, self.name).or_else(|| self.find_in(sys::describe(caller)?.file))
    }

    /// Finds the function behind a symbol that the program is linked to.
    #[cold]
    pub fn resolve(&self, caller: usize) -> Option<Binding> {
        // After a tail call, the caller is not the library that was linked to the driver.
        let is_nccl = self.name.to_bytes().starts_with(b"nccl");
        let library = if is_nccl { c"libnccl.so.2" } else { c"libcuda.so.1" };
        let (is_local, address) = sys::keeping_errno(|| {
            opened::catch_up();
            let is_local = find(RTLD_NEXT, self.name).is_none();
            (is_local, self.hidden_from(caller).or_else(|| self.find_in(library.as_ptr())))
        });
        let binding = self.binding().at(address?);
        self.bind(binding, is_local);
        Some(binding)
    }
}

/// Whether a name begins as those of the driver and of NCCL do. It calls nothing, since sanitizers
/// look up `strlen` before that can be called.
///
/// # Safety
/// `name` must be a C string.
pub unsafe fn may_be_cuda(name: *const c_char) -> bool {
    // SAFETY: it is read no further than its end.
    let begins =
        |start: &[u8]| (0..).zip(start).all(|(at, &byte)| unsafe { *name.add(at) } as u8 == byte);
    (begins(b"cu") && !begins(b"cuda")) || begins(b"nccl")
}

/// # Safety
/// The arguments must be those of a call to `dlsym`, and its return address.
pub unsafe extern "C" fn route(handle: usize, name: *const c_char, caller: usize) -> Route {
    opened::catch_up();
    let pass_on = Route { answer: 0, pass_to: next_dlsym() };
    // SAFETY: `name` is a C string.
    let name = unsafe { may_be_cuda(name).then(|| CStr::from_ptr(name)) };
    let Some(name) = name else { return pass_on };
    let Some(export) = Export::named(name) else {
        if unknown::is_suspect(name) && find(handle, name).is_some() {
            unknown::found(name.to_bytes());
        }
        return pass_on;
    };

    let found = if handle == RTLD_NEXT || handle == RTLD_DEFAULT {
        let first = find(RTLD_DEFAULT, export.name).filter(|_| handle == RTLD_DEFAULT);
        if first.is_some_and(|first| !export.is_at(first)) || export.hidden_from(caller).is_some() {
            return pass_on;
        }
        // The shim's own symbol must not pass for a driver. This fails, and sets `dlerror`.
        find(RTLD_NEXT, export.name)
    } else {
        match find_with(next_dlsym(), handle, export.name) {
            Some(address) if export.is_at(address) => find(RTLD_NEXT, export.name),
            other => other,
        }
    };
    let answer = found.map(|function| export.binding().stub_for(function).unwrap_or(function));
    Route { answer: answer.unwrap_or(0), pass_to: 0 }
}

/// Puts a stub in place of the function that `cuGetProcAddress` has just found.
///
/// # Safety
/// The arguments must be those of a successful call to either version of it.
pub unsafe fn after_get_proc_address(arguments: &Arguments) {
    let [name, out, cuda_version, flags] = [0, 1, 2, 3].map(|index| arguments[index]);
    // SAFETY: the driver has read the one and written the other.
    let (name, out) = unsafe { (CStr::from_ptr(name as *const c_char), &mut *(out as *mut usize)) };
    if name.to_bytes() == Call::CtxGetCurrent.name().as_bytes() {
        *out = getter::stand_in(*out);
    }
    let is_newer = cuda_version as u32 > KNOWN_CUDA_VERSION;
    let known = Call::named(name.to_bytes())
        .and_then(|call| Some((call, call.version_for(cuda_version as u32)?)))
        .filter(|_| !is_newer || !is_unknown_version(*out));
    let Some((call, version)) = known else {
        if *out != 0 && may_end_or_capture(name.to_bytes()) {
            unknown::found(name.to_bytes());
        }
        return;
    };
    let binding = Binding::driver(call, version, flags & PER_THREAD_DEFAULT_STREAM != 0);
    *out = binding.stub_for(*out).unwrap_or(*out);
}

/// A version that the table lacks may take other arguments, so it cannot be wrapped safely.
fn is_unknown_version(function: usize) -> bool {
    let symbol = sys::describe(function).map(|info| info.symbol).filter(|name| !name.is_null());
    // SAFETY: the loader gives a C string.
    symbol.is_some_and(|name| Export::named(unsafe { CStr::from_ptr(name) }).is_none())
}
