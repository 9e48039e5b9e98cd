//! The driver calls that the shim wraps. To wrap another, add it to `Call` and to the list here.

use crate::abi::Call;

/// What a call does, as far as noting it and explaining its stalls are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    CreateContext,
    RetainContext,
    EndContext,
    /// Followed only to learn which context owns an allocation.
    SwitchContext,
    Configure,
    Wait,
    Query,
    Allocate,
    Free,
    /// Makes or gives up memory that is not known by a plain pointer.
    Map,
    Unmap,
    Load,
    /// Looks into a module, which may compile or load it.
    Resolve,
    Unload,
    Launch,
    Callback,
    Copy,
    CopyAsync,
    Enqueue,
    BeginCapture,
    EndCapture,
    CreateStream,
    Other,
    /// Hands out other functions, and is not noted itself.
    Lookup,
}

/// Where a call's stream is.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "only the shim reads arguments")]
pub enum Stream {
    Nowhere,
    Default,
    /// The argument with this index.
    At(u8),
    /// In the `CUlaunchConfig` that the first argument points to.
    Configured,
}

/// Passes the list to a macro: each call, its role, its stream and the suffixes of its symbols.
///
/// A call that lacks the empty suffix had other arguments in its first version, which is left alone.
macro_rules! with_wrapped_calls {
    ($receiver:ident) => {
        $receiver! {
            Init: Init, Nowhere, [""];
            CtxCreate: CreateContext, Nowhere, ["_v2" "_v3" "_v4"];
            DevicePrimaryCtxRetain: RetainContext, Nowhere, [""];
            CtxDestroy: EndContext, Nowhere, ["" "_v2"];
            DevicePrimaryCtxRelease: EndContext, Nowhere, ["" "_v2"];
            DevicePrimaryCtxReset: EndContext, Nowhere, ["" "_v2"];
            CtxDetach: EndContext, Nowhere, [""];
            CtxSetCurrent: SwitchContext, Nowhere, [""];
            CtxPushCurrent: SwitchContext, Nowhere, ["" "_v2"];
            CtxPopCurrent: SwitchContext, Nowhere, ["" "_v2"];
            CtxSetLimit: Configure, Nowhere, [""];
            CtxSetCacheConfig: Configure, Nowhere, [""];
            CtxSetSharedMemConfig: Configure, Nowhere, [""];
            CtxEnablePeerAccess: Configure, Nowhere, [""];
            CtxDisablePeerAccess: Configure, Nowhere, [""];
            CtxResetPersistingL2Cache: Configure, Nowhere, [""];
            CtxSynchronize: Wait, Nowhere, ["" "_v2"];
            StreamSynchronize: Wait, At(0), ["" "_ptsz"];
            EventSynchronize: Wait, Nowhere, [""];
            StreamQuery: Query, At(0), ["" "_ptsz"];
            EventQuery: Query, Nowhere, [""];
            MemAlloc: Allocate, Nowhere, ["_v2"];
            MemAllocPitch: Allocate, Nowhere, ["_v2"];
            MemAllocHost: Allocate, Nowhere, ["_v2"];
            MemHostAlloc: Allocate, Nowhere, [""];
            MemAllocManaged: Allocate, Nowhere, [""];
            MemHostRegister: Allocate, Nowhere, ["" "_v2"];
            MemAllocAsync: Allocate, At(2), ["" "_ptsz"];
            MemAllocFromPoolAsync: Allocate, At(3), ["" "_ptsz"];
            MemFree: Free, Nowhere, ["_v2"];
            MemFreeHost: Free, Nowhere, [""];
            MemHostUnregister: Free, Nowhere, [""];
            MemFreeAsync: Free, At(1), ["" "_ptsz"];
            MemCreate: Map, Nowhere, [""];
            MemMap: Map, Nowhere, [""];
            MemSetAccess: Map, Nowhere, [""];
            MemAddressReserve: Map, Nowhere, [""];
            MemPoolCreate: Map, Nowhere, [""];
            MipmappedArrayCreate: Map, Nowhere, [""];
            ImportExternalMemory: Map, Nowhere, [""];
            ArrayCreate: Map, Nowhere, ["_v2"];
            Array3DCreate: Map, Nowhere, ["_v2"];
            IpcOpenMemHandle: Map, Nowhere, ["" "_v2"];
            MemRelease: Unmap, Nowhere, [""];
            MemUnmap: Unmap, Nowhere, [""];
            MemAddressFree: Unmap, Nowhere, [""];
            MemPoolTrimTo: Unmap, Nowhere, [""];
            MemPoolDestroy: Unmap, Nowhere, [""];
            DeviceGraphMemTrim: Unmap, Nowhere, [""];
            ArrayDestroy: Unmap, Nowhere, [""];
            MipmappedArrayDestroy: Unmap, Nowhere, [""];
            IpcCloseMemHandle: Unmap, Nowhere, [""];
            DestroyExternalMemory: Unmap, Nowhere, [""];
            GraphicsUnregisterResource: Unmap, Nowhere, [""];
            ModuleLoad: Load, Nowhere, [""];
            ModuleLoadData: Load, Nowhere, [""];
            ModuleLoadDataEx: Load, Nowhere, [""];
            ModuleLoadFatBinary: Load, Nowhere, [""];
            LibraryLoadData: Load, Nowhere, [""];
            LibraryLoadFromFile: Load, Nowhere, [""];
            ModuleGetFunction: Resolve, Nowhere, [""];
            LibraryGetModule: Resolve, Nowhere, [""];
            LibraryGetGlobal: Resolve, Nowhere, [""];
            KernelGetFunction: Resolve, Nowhere, [""];
            FuncLoad: Resolve, Nowhere, [""];
            LinkComplete: Resolve, Nowhere, [""];
            ModuleGetGlobal: Resolve, Nowhere, ["_v2"];
            ModuleUnload: Unload, Nowhere, [""];
            LibraryUnload: Unload, Nowhere, [""];
            LaunchKernel: Launch, At(8), ["" "_ptsz"];
            LaunchCooperativeKernel: Launch, At(8), ["" "_ptsz"];
            LaunchKernelEx: Launch, Configured, ["" "_ptsz"];
            LaunchCooperativeKernelMultiDevice: Launch, Nowhere, [""];
            GraphLaunch: Launch, At(1), ["" "_ptsz"];
            LaunchHostFunc: Callback, At(0), ["" "_ptsz" "_v2" "_v2_ptsz"];
            StreamAddCallback: Callback, At(0), ["" "_ptsz"];
            Memcpy: Copy, Default, ["" "_ptds"];
            MemcpyPeer: Copy, Default, ["" "_ptds"];
            Memcpy3DPeer: Copy, Default, ["" "_ptds"];
            MemcpyHtoD: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyDtoH: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyDtoD: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyHtoA: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyAtoH: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyDtoA: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyAtoD: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyAtoA: Copy, Default, ["_v2" "_v2_ptds"];
            Memcpy2D: Copy, Default, ["_v2" "_v2_ptds"];
            Memcpy2DUnaligned: Copy, Default, ["_v2" "_v2_ptds"];
            Memcpy3D: Copy, Default, ["_v2" "_v2_ptds"];
            MemsetD8: Copy, Default, ["_v2" "_v2_ptds"];
            MemsetD16: Copy, Default, ["_v2" "_v2_ptds"];
            MemsetD32: Copy, Default, ["_v2" "_v2_ptds"];
            MemsetD2D8: Copy, Default, ["_v2" "_v2_ptds"];
            MemsetD2D16: Copy, Default, ["_v2" "_v2_ptds"];
            MemsetD2D32: Copy, Default, ["_v2" "_v2_ptds"];
            MemcpyAsync: CopyAsync, At(3), ["" "_ptsz"];
            MemcpyHtoDAsync: CopyAsync, At(3), ["_v2" "_v2_ptsz"];
            MemcpyDtoHAsync: CopyAsync, At(3), ["_v2" "_v2_ptsz"];
            MemcpyDtoDAsync: CopyAsync, At(3), ["_v2" "_v2_ptsz"];
            MemcpyHtoAAsync: CopyAsync, At(4), ["_v2" "_v2_ptsz"];
            MemcpyAtoHAsync: CopyAsync, At(4), ["_v2" "_v2_ptsz"];
            Memcpy2DAsync: CopyAsync, At(1), ["_v2" "_v2_ptsz"];
            Memcpy3DAsync: CopyAsync, At(1), ["_v2" "_v2_ptsz"];
            MemcpyPeerAsync: CopyAsync, At(5), ["" "_ptsz"];
            Memcpy3DPeerAsync: CopyAsync, At(1), ["" "_ptsz"];
            MemcpyBatchAsync: CopyAsync, Nowhere, ["" "_ptsz" "_v2" "_v2_ptsz"];
            Memcpy3DBatchAsync: CopyAsync, Nowhere, ["" "_ptsz" "_v2" "_v2_ptsz"];
            MemPrefetchAsync: CopyAsync, Nowhere, ["" "_ptsz" "_v2" "_v2_ptsz"];
            MemsetD8Async: Enqueue, At(3), ["" "_ptsz"];
            MemsetD16Async: Enqueue, At(3), ["" "_ptsz"];
            MemsetD32Async: Enqueue, At(3), ["" "_ptsz"];
            MemsetD2D8Async: Enqueue, At(5), ["" "_ptsz"];
            MemsetD2D16Async: Enqueue, At(5), ["" "_ptsz"];
            MemsetD2D32Async: Enqueue, At(5), ["" "_ptsz"];
            EventRecord: Enqueue, At(1), ["" "_ptsz"];
            EventRecordWithFlags: Enqueue, At(1), ["" "_ptsz"];
            GraphUpload: Enqueue, At(1), ["" "_ptsz"];
            StreamWaitEvent: Enqueue, At(0), ["" "_ptsz"];
            StreamAttachMemAsync: Enqueue, At(0), ["" "_ptsz"];
            StreamWaitValue32: Enqueue, At(0), ["" "_ptsz" "_v2" "_v2_ptsz"];
            StreamWaitValue64: Enqueue, At(0), ["" "_ptsz" "_v2" "_v2_ptsz"];
            StreamWriteValue32: Enqueue, At(0), ["" "_ptsz" "_v2" "_v2_ptsz"];
            StreamWriteValue64: Enqueue, At(0), ["" "_ptsz" "_v2" "_v2_ptsz"];
            StreamBatchMemOp: Enqueue, At(0), ["" "_ptsz" "_v2" "_v2_ptsz"];
            SignalExternalSemaphoresAsync: Enqueue, At(3), ["" "_ptsz"];
            WaitExternalSemaphoresAsync: Enqueue, At(3), ["" "_ptsz"];
            GraphicsMapResources: Enqueue, At(2), ["" "_ptsz"];
            GraphicsUnmapResources: Enqueue, At(2), ["" "_ptsz"];
            StreamBeginCapture: BeginCapture, At(0), ["_v2" "_v2_ptsz"];
            StreamBeginCaptureToGraph: BeginCapture, At(0), ["" "_ptsz"];
            StreamEndCapture: EndCapture, At(0), ["" "_ptsz"];
            StreamCreate: CreateStream, Nowhere, [""];
            StreamCreateWithPriority: CreateStream, Nowhere, [""];
            GreenCtxStreamCreate: CreateStream, Nowhere, [""];
            StreamDestroy: Other, Nowhere, ["" "_v2"];
            EventDestroy: Other, Nowhere, ["" "_v2"];
            EventElapsedTime: Other, Nowhere, ["" "_v2"];
            GraphInstantiate: Other, Nowhere, ["" "_v2"];
            GraphExecUpdate: Other, Nowhere, ["" "_v2"];
            GraphInstantiateWithParams: Other, Nowhere, ["" "_ptsz"];
            EventCreate: Other, Nowhere, [""];
            GraphInstantiateWithFlags: Other, Nowhere, [""];
            GraphExecDestroy: Other, Nowhere, [""];
            GraphDestroy: Other, Nowhere, [""];
            GreenCtxCreate: Other, Nowhere, [""];
            GreenCtxDestroy: Other, Nowhere, [""];
            GetProcAddress: Lookup, Nowhere, ["" "_v2"];
        }
    };
}

macro_rules! describe {
    ($($call:ident: $role:ident, $stream:expr, $suffixes:tt;)*) => {
        impl Call {
            #[inline]
            pub const fn role(self) -> Role {
                match self {
                    $(Self::$call => Role::$role,)*
                    _ => Role::Other,
                }
            }

            #[inline]
            #[allow(dead_code, reason = "only the shim reads arguments")]
            pub fn stream(self) -> Stream {
                use Stream::*;
                // A `match` here becomes a computed jump, which a launch would mispredict.
                static STREAMS: [Stream; Call::COUNT] = {
                    let mut streams = [Nowhere; Call::COUNT];
                    $(streams[Call::$call as usize] = $stream;)*
                    streams
                };
                STREAMS[self as usize]
            }
        }
    };
}

with_wrapped_calls!(describe);

impl Role {
    /// Whether the call gives the GPU something to do.
    pub const fn queues_work(self) -> bool {
        matches!(self, Self::Launch | Self::Callback | Self::Copy | Self::CopyAsync | Self::Enqueue)
    }

    pub const fn is_startup(self) -> bool {
        matches!(self, Self::Init | Self::CreateContext | Self::RetainContext)
    }
}
