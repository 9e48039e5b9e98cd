//! Loading `libcuda`, and its raw functions.
//!
//! The types come from cudarc, and the compiler checks each signature against
//! cudarc's binding. The calls bypass cudarc's loader, which prefers a
//! `libcuda.so` that is often a stub, panics on a missing symbol, and returns a
//! closed enum that a newer driver's result code would make unsound.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, *};
use libloading::Library;

use super::{Code, Error, Result};
use crate::abi::Call;
use crate::cuda::Slot;

static API: OnceLock<Api> = OnceLock::new();

macro_rules! functions {
    ($($call:ident: $symbol:ident($($argument:ident: $type:ty),*);)*) => {
        struct Api {
            $($symbol: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        impl Api {
            fn resolve(library: &Library) -> Self {
                Self {
                    // SAFETY: the type is that of cudarc's binding, with an open result code.
                    $($symbol: unsafe { library.get(stringify!($symbol)) }.ok().map(|f| *f),)*
                }
            }
        }

        $(
            const _: unsafe fn($($type),*) -> CUresult = sys::$symbol;

            #[inline]
            pub(super) unsafe fn $symbol($($argument: $type),*) -> Result {
                let code = match API.get().and_then(|api| api.$symbol) {
                    // SAFETY: the caller keeps the driver function's contract.
                    Some(f) => Code(Slot::in_call(Call::$call, || unsafe { f($($argument),*) })),
                    None => Code::NOT_SUPPORTED,
                };
                if code == Code::SUCCESS { Ok(()) } else { Err(Error { call: Call::$call, code }) }
            }
        )*
    };
}

functions! {
    Init: cuInit(flags: c_uint);
    DriverGetVersion: cuDriverGetVersion(version: *mut c_int);
    DeviceGetCount: cuDeviceGetCount(count: *mut c_int);
    DeviceGet: cuDeviceGet(device: *mut CUdevice, index: c_int);
    DeviceGetName: cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice);
    DeviceGetUuid: cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice);
    DeviceGetUuid: cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    DeviceGetPCIBusId: cuDeviceGetPCIBusId(address: *mut c_char, room: c_int, device: CUdevice);
    DeviceTotalMem: cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    DeviceGetAttribute: cuDeviceGetAttribute(value: *mut c_int, which: CUdevice_attribute, device: CUdevice);
    DeviceGetDefaultMemPool: cuDeviceGetDefaultMemPool(pool: *mut CUmemoryPool, device: CUdevice);
    DevicePrimaryCtxRetain: cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    DevicePrimaryCtxSetFlags: cuDevicePrimaryCtxSetFlags_v2(device: CUdevice, flags: c_uint);
    CtxCreate: cuCtxCreate_v2(context: *mut CUcontext, flags: c_uint, device: CUdevice);
    CtxDestroy: cuCtxDestroy_v2(context: CUcontext);
    CtxSetCurrent: cuCtxSetCurrent(context: CUcontext);
    CtxPushCurrent: cuCtxPushCurrent_v2(context: CUcontext);
    CtxPopCurrent: cuCtxPopCurrent_v2(context: *mut CUcontext);
    CtxSynchronize: cuCtxSynchronize();
    CtxGetLimit: cuCtxGetLimit(value: *mut usize, limit: CUlimit);
    CtxSetLimit: cuCtxSetLimit(limit: CUlimit, value: usize);
    CtxSetCacheConfig: cuCtxSetCacheConfig(config: CUfunc_cache);
    StreamCreate: cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    StreamDestroy: cuStreamDestroy_v2(stream: CUstream);
    StreamQuery: cuStreamQuery(stream: CUstream);
    StreamSynchronize: cuStreamSynchronize(stream: CUstream);
    StreamBeginCapture: cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    StreamEndCapture: cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    EventCreate: cuEventCreate(event: *mut CUevent, flags: c_uint);
    EventDestroy: cuEventDestroy_v2(event: CUevent);
    EventRecord: cuEventRecord(event: CUevent, stream: CUstream);
    EventQuery: cuEventQuery(event: CUevent);
    EventSynchronize: cuEventSynchronize(event: CUevent);
    EventElapsedTime: cuEventElapsedTime(ms: *mut f32, start: CUevent, end: CUevent);
    LaunchKernel: cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    LaunchHostFunc: cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void);
    ModuleLoad: cuModuleLoad(module: *mut CUmodule, path: *const c_char);
    ModuleLoadData: cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    ModuleUnload: cuModuleUnload(module: CUmodule);
    ModuleGetFunction: cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    LibraryLoadFromFile: cuLibraryLoadFromFile(
        library: *mut CUlibrary, path: *const c_char,
        jit: *mut CUjit_option, jit_values: *mut *mut c_void, jit_count: c_uint,
        options: *mut CUlibraryOption, values: *mut *mut c_void, count: c_uint
    );
    LibraryGetKernel: cuLibraryGetKernel(kernel: *mut CUkernel, library: CUlibrary, name: *const c_char);
    MemAlloc: cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    MemFree: cuMemFree_v2(address: CUdeviceptr);
    MemAllocHost: cuMemAllocHost_v2(address: *mut *mut c_void, bytes: usize);
    MemHostAlloc: cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    MemFreeHost: cuMemFreeHost(address: *mut c_void);
    MemHostGetDevicePointer: cuMemHostGetDevicePointer_v2(mapped: *mut CUdeviceptr, address: *mut c_void, flags: c_uint);
    MemHostRegister: cuMemHostRegister_v2(address: *mut c_void, bytes: usize, flags: c_uint);
    MemHostUnregister: cuMemHostUnregister(address: *mut c_void);
    MemAllocAsync: cuMemAllocAsync(address: *mut CUdeviceptr, bytes: usize, stream: CUstream);
    MemFreeAsync: cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    MemPoolTrimTo: cuMemPoolTrimTo(pool: CUmemoryPool, keep_bytes: usize);
    MemGetInfo: cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    MemcpyHtoD: cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, bytes: usize);
    MemcpyDtoH: cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize);
    MemcpyDtoD: cuMemcpyDtoD_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize);
    MemcpyHtoDAsync: cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    MemcpyDtoHAsync: cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    MemsetD8: cuMemsetD8_v2(to: CUdeviceptr, value: u8, bytes: usize);
    GraphInstantiate: cuGraphInstantiateWithFlags(exec: *mut CUgraphExec, graph: CUgraph, flags: u64);
    GraphLaunch: cuGraphLaunch(exec: CUgraphExec, stream: CUstream);
    GraphDestroy: cuGraphDestroy(graph: CUgraph);
    GraphExecDestroy: cuGraphExecDestroy(exec: CUgraphExec);
}

/// Runs a call that returns its value through a pointer.
///
/// The value must be an integer, a pointer or an array of them.
pub(super) fn fetch<T: Copy>(call: impl FnOnce(*mut T) -> Result) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    call(value.as_mut_ptr())?;
    // SAFETY: any bytes are valid for such a type.
    Ok(unsafe { value.assume_init() })
}

/// Loads the driver for the life of the process, and returns the file that it came from.
pub fn load(name: &str) -> Result<PathBuf, String> {
    // SAFETY: loading runs the driver's initializers, as in any CUDA program.
    let library = unsafe { Library::new(name) }.map_err(|error| {
        std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
    })?;
    let api = API.get_or_init(|| Api::resolve(Box::leak(Box::new(library))));
    let init = api.cuInit.ok_or_else(|| format!("{name} has no cuInit"))?;

    let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: on success `dladdr` fills in a file name that lives as long as the library.
    let path = unsafe {
        (libc::dladdr(init as *const c_void, found.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(found.assume_init().dli_fname).to_string_lossy())
    };
    let path = PathBuf::from(path.as_deref().unwrap_or(name));
    Ok(path.canonicalize().unwrap_or(path))
}

pub fn init() -> Result {
    // SAFETY: the call takes no pointer.
    unsafe { cuInit(0) }
}

/// The newest CUDA version that the driver supports, as 1000 * major + 10 * minor.
pub fn version() -> Result<i32> {
    // SAFETY: the pointer is to a live integer.
    fetch(|version| unsafe { cuDriverGetVersion(version) })
}
