//! The driver calls that a record can name.
//!
//! Embedded libraries may compile this file, so it uses only the standard library.

use std::fmt;

macro_rules! calls {
    ($($variant:ident,)*) => {
        /// A driver function, without its `cu` and its version suffix.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Call {
            $($variant,)*
        }

        impl Call {
            const ALL: &[Call] = &[$(Self::$variant,)*];

            /// The name in NVIDIA's documentation.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("cu", stringify!($variant)),)*
                }
            }
        }
    };
}

calls! {
    Init,
    DriverGetVersion,
    DeviceGetCount,
    DeviceGet,
    DeviceGetName,
    DeviceGetUuid,
    DeviceGetPCIBusId,
    DeviceTotalMem,
    DeviceGetAttribute,
    DeviceGetDefaultMemPool,
    DevicePrimaryCtxRetain,
    DevicePrimaryCtxSetFlags,
    CtxCreate,
    CtxDestroy,
    CtxSetCurrent,
    CtxPushCurrent,
    CtxPopCurrent,
    CtxSynchronize,
    CtxGetLimit,
    CtxSetLimit,
    CtxSetCacheConfig,
    StreamCreate,
    StreamDestroy,
    StreamQuery,
    StreamSynchronize,
    StreamBeginCapture,
    StreamEndCapture,
    EventCreate,
    EventDestroy,
    EventRecord,
    EventQuery,
    EventSynchronize,
    EventElapsedTime,
    LaunchKernel,
    LaunchHostFunc,
    ModuleLoad,
    ModuleLoadData,
    ModuleUnload,
    ModuleGetFunction,
    LibraryLoadData,
    LibraryLoadFromFile,
    LibraryGetKernel,
    MemAlloc,
    MemFree,
    MemAllocHost,
    MemHostAlloc,
    MemFreeHost,
    MemHostGetDevicePointer,
    MemHostRegister,
    MemHostUnregister,
    MemAllocAsync,
    MemFreeAsync,
    MemPoolTrimTo,
    MemGetInfo,
    MemcpyHtoD,
    MemcpyDtoH,
    MemcpyDtoD,
    MemcpyHtoDAsync,
    MemcpyDtoHAsync,
    MemsetD8,
    GraphInstantiate,
    GraphLaunch,
    GraphDestroy,
    GraphExecDestroy,
}

impl Call {
    /// How a record stores the call. It is never zero, and holds within one build only.
    pub const fn number(self) -> u32 {
        self as u32 + 1
    }

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number.checked_sub(1)? as usize).copied()
    }

    /// Whether waiting for the device is the call's purpose.
    pub const fn is_explicit_wait(self) -> bool {
        matches!(self, Self::CtxSynchronize | Self::StreamSynchronize | Self::EventSynchronize)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
