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
    // Only watched programs make the rest.
    DevicePrimaryCtxRelease,
    DevicePrimaryCtxReset,
    CtxDetach,
    CtxGetCurrent,
    CtxSetSharedMemConfig,
    CtxEnablePeerAccess,
    CtxDisablePeerAccess,
    CtxResetPersistingL2Cache,
    MemAllocPitch,
    MemAllocManaged,
    MemAllocFromPoolAsync,
    MemCreate,
    MemMap,
    MemSetAccess,
    MemAddressReserve,
    MemPoolCreate,
    MipmappedArrayCreate,
    ImportExternalMemory,
    ArrayCreate,
    Array3DCreate,
    IpcOpenMemHandle,
    MemRelease,
    MemUnmap,
    MemAddressFree,
    MemPoolDestroy,
    DeviceGraphMemTrim,
    ArrayDestroy,
    MipmappedArrayDestroy,
    IpcCloseMemHandle,
    DestroyExternalMemory,
    GraphicsUnregisterResource,
    ModuleLoadDataEx,
    ModuleLoadFatBinary,
    LibraryGetModule,
    LibraryGetGlobal,
    KernelGetFunction,
    FuncLoad,
    LinkComplete,
    ModuleGetGlobal,
    LibraryUnload,
    LaunchCooperativeKernel,
    LaunchKernelEx,
    LaunchCooperativeKernelMultiDevice,
    StreamAddCallback,
    Memcpy,
    MemcpyPeer,
    Memcpy3DPeer,
    MemcpyHtoA,
    MemcpyAtoH,
    MemcpyDtoA,
    MemcpyAtoD,
    MemcpyAtoA,
    Memcpy2D,
    Memcpy2DUnaligned,
    Memcpy3D,
    MemsetD16,
    MemsetD32,
    MemsetD2D8,
    MemsetD2D16,
    MemsetD2D32,
    MemcpyAsync,
    MemcpyDtoDAsync,
    MemcpyHtoAAsync,
    MemcpyAtoHAsync,
    Memcpy2DAsync,
    Memcpy3DAsync,
    MemcpyPeerAsync,
    Memcpy3DPeerAsync,
    MemcpyBatchAsync,
    Memcpy3DBatchAsync,
    MemPrefetchAsync,
    MemsetD8Async,
    MemsetD16Async,
    MemsetD32Async,
    MemsetD2D8Async,
    MemsetD2D16Async,
    MemsetD2D32Async,
    EventRecordWithFlags,
    GraphUpload,
    StreamWaitEvent,
    StreamAttachMemAsync,
    StreamWaitValue32,
    StreamWaitValue64,
    StreamWriteValue32,
    StreamWriteValue64,
    StreamBatchMemOp,
    SignalExternalSemaphoresAsync,
    WaitExternalSemaphoresAsync,
    GraphicsMapResources,
    GraphicsUnmapResources,
    StreamBeginCaptureToGraph,
    StreamCreateWithPriority,
    GreenCtxStreamCreate,
    GraphExecUpdate,
    GraphInstantiateWithParams,
    GraphInstantiateWithFlags,
    GreenCtxCreate,
    GreenCtxDestroy,
    GetProcAddress,
}

impl Call {
    pub const COUNT: usize = Self::ALL.len();

    /// How a record stores the call. It is never zero, and holds within one build only.
    pub const fn number(self) -> u32 {
        self as u32 + 1
    }

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number.checked_sub(1)? as usize).copied()
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.iter().copied().find(|call| call.name().as_bytes() == name)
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
