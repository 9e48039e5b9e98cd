//! The calls of `cuda.h` and `nccl.h` that the shim leaves alone, and what it assumes of calls that it
//! does not know.

/// None of these queues work, ends a context or a stream, or begins a capture.
const HARMLESS: &str = "
    cuArray3DGetDescriptor cuArrayGetDescriptor cuArrayGetMemoryRequirements cuArrayGetPlane
    cuArrayGetSparseProperties cuCheckpointProcessGetRestoreThreadId cuCheckpointProcessGetState
    cuCoredumpDeregisterCompleteCallback cuCoredumpDeregisterStartCallback
    cuCoredumpGetAttribute cuCoredumpGetAttributeGlobal cuCoredumpRegisterCompleteCallback
    cuCoredumpRegisterStartCallback cuCoredumpSetAttribute cuCoredumpSetAttributeGlobal
    cuCtxAttach cuCtxFromGreenCtx cuCtxGetApiVersion cuCtxGetCacheConfig cuCtxGetDevResource
    cuCtxGetDevice cuCtxGetExecAffinity cuCtxGetFlags cuCtxGetId cuCtxGetSharedMemConfig
    cuCtxGetStreamPriorityRange cuDevResourceGenerateDesc cuDevSmResourceSplit
    cuDevSmResourceSplitByCount cuDeviceCanAccessPeer cuDeviceComputeCapability
    cuDeviceGetByPCIBusId cuDeviceGetCliqueCount cuDeviceGetCliqueInfo cuDeviceGetDevResource
    cuDeviceGetExecAffinitySupport cuDeviceGetFabricClusterUuid cuDeviceGetGraphMemAttribute
    cuDeviceGetHostAtomicCapabilities cuDeviceGetLuid cuDeviceGetMemPool
    cuDeviceGetNvSciSyncAttributes cuDeviceGetP2PAtomicCapabilities cuDeviceGetP2PAttribute
    cuDeviceGetProperties cuDeviceGetTexture1DLinearMaxWidth cuDeviceRegisterAsyncNotification
    cuDeviceUnregisterAsyncNotification cuFuncGetModule cuFuncGetName cuFuncGetParamCount
    cuFuncGetParamInfo cuFuncIsLoaded cuFuncSetBlockShape cuFuncSetSharedSize cuGetErrorName
    cuGetErrorString cuGetExportTable cuGraphBatchMemOpNodeGetParams
    cuGraphChildGraphNodeGetGraph cuGraphDebugDotPrint cuGraphEventRecordNodeGetEvent
    cuGraphEventWaitNodeGetEvent cuGraphExecGetFlags cuGraphExecGetId
    cuGraphExternalSemaphoresSignalNodeGetParams cuGraphExternalSemaphoresWaitNodeGetParams
    cuGraphGetEdges cuGraphGetId cuGraphGetNodes cuGraphGetRootNodes cuGraphHostNodeGetParams
    cuGraphKernelNodeGetAttribute cuGraphKernelNodeGetParams cuGraphMemAllocNodeGetParams
    cuGraphMemFreeNodeGetParams cuGraphMemcpyNodeGetParams cuGraphMemsetNodeGetParams
    cuGraphNodeFindInClone cuGraphNodeGetContainingGraph cuGraphNodeGetDependencies
    cuGraphNodeGetDependentNodes cuGraphNodeGetEnabled cuGraphNodeGetLocalId
    cuGraphNodeGetParams cuGraphNodeGetToolsId cuGraphNodeGetType
    cuGraphicsResourceGetMappedMipmappedArray cuGraphicsResourceGetMappedPointer
    cuGraphicsSubResourceGetMappedArray cuGreenCtxGetDevResource cuGreenCtxGetId
    cuKernelGetLibrary cuKernelGetName cuKernelGetParamCount cuKernelGetParamInfo
    cuLibraryGetKernelCount cuLogicalEndpointExport cuLogicalEndpointGetLimits
    cuLogicalEndpointIdRelease cuLogicalEndpointIdReserve cuLogicalEndpointQuery cuLogsCurrent
    cuLogsDumpToFile cuLogsDumpToMemory cuLogsRegisterCallback cuLogsUnregisterCallback
    cuMemGetAccess cuMemGetAddressRange cuMemGetAllocationGranularity
    cuMemGetAllocationPropertiesFromHandle cuMemGetDefaultMemPool cuMemGetLocationInfo
    cuMemGetMemPool cuMemHostGetFlags cuMemPoolGetAccess cuMemPoolGetAttribute
    cuMemRangeGetAttribute cuMemRangeGetAttributes cuMipmappedArrayGetLevel
    cuMipmappedArrayGetMemoryRequirements cuMipmappedArrayGetSparseProperties
    cuModuleGetFunctionCount cuModuleGetLoadingMode cuMulticastGetGranularity cuParamSetSize
    cuParamSetTexRef cuParamSetf cuParamSeti cuParamSetv cuPointerGetAttribute
    cuPointerGetAttributes cuStreamGetAttribute cuStreamGetCaptureInfo cuStreamGetCtx
    cuStreamGetDevResource cuStreamGetDevice cuStreamGetFlags cuStreamGetGreenCtx cuStreamGetId
    cuStreamGetPriority cuStreamIsCapturing cuSurfObjectGetResourceDesc cuSurfRefGetArray
    cuSurfRefSetArray cuTensorMapEncodeIm2col cuTensorMapEncodeIm2colWide cuTensorMapEncodeTiled
    cuTensorMapReplaceAddress cuTensorMapSetAllocationClass cuTexObjectGetResourceDesc
    cuTexObjectGetResourceViewDesc cuTexObjectGetTextureDesc cuTexRefCreate cuTexRefDestroy
    cuTexRefGetAddress cuTexRefGetAddressMode cuTexRefGetArray cuTexRefGetBorderColor
    cuTexRefGetFilterMode cuTexRefGetFlags cuTexRefGetFormat cuTexRefGetMaxAnisotropy
    cuTexRefGetMipmapFilterMode cuTexRefGetMipmapLevelBias cuTexRefGetMipmapLevelClamp
    cuTexRefGetMipmappedArray cuTexRefSetAddress cuTexRefSetAddress2D cuTexRefSetAddressMode
    cuTexRefSetArray cuTexRefSetBorderColor cuTexRefSetFilterMode cuTexRefSetFlags
    cuTexRefSetFormat cuTexRefSetMaxAnisotropy cuTexRefSetMipmapFilterMode
    cuTexRefSetMipmapLevelBias cuTexRefSetMipmapLevelClamp cuTexRefSetMipmappedArray
    cuThreadExchangeStreamCaptureMode
";

/// None of these makes or ends a communicator or a group, or takes a place in the order of a
/// communicator's transfers. Only `scripts/check_header.py` reads the list.
const UNCOUNTED: &str = "
    ncclCommCount ncclCommCuDevice ncclCommDeregister ncclCommGetUniqueId ncclCommMemStats
    ncclCommRegister ncclCommUserRank ncclGetErrorString ncclGetLastError ncclGetUniqueId
    ncclGetVersion ncclMemAlloc ncclMemFree ncclParamBind ncclParamDumpAll ncclParamGet
    ncclParamGetAllParameterKeys ncclParamGetI16 ncclParamGetI32 ncclParamGetI64 ncclParamGetI8
    ncclParamGetParameter ncclParamGetStr ncclParamGetU16 ncclParamGetU32 ncclParamGetU64
    ncclParamGetU8 ncclPutSignal ncclRedOpCreatePreMulSum ncclRedOpDestroy ncclResetDebugInit
    ncclSetEncryption ncclSignal ncclWaitSignal ncclWinGetUserPtr
";

/// These libraries and headers name their calls as the driver does, but own no context or stream.
const OTHER_APIS: [&str; 2] = ["cuEGL", "cuFile"];
const HANDLES: [&str; 4] = ["Ctx", "Context", "Stream", "Device"];
const ENDINGS: [&str; 8] =
    ["Destroy", "Reset", "Release", "Detach", "Close", "Free", "Abort", "Terminate"];
const SHUTDOWNS: [&str; 3] = ["Shutdown", "Deinit", "Finalize"];

/// Whether a function that the shim cannot wrap may end a context or a stream, or begin a capture.
/// Only its name is known.
pub fn may_end_or_capture(symbol: &[u8]) -> bool {
    let [b'c', b'u', b'A'..=b'Z', ..] = symbol else { return false };
    let Some(name) = str::from_utf8(symbol).ok().and_then(|name| name.split('_').next()) else {
        return false;
    };
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let is_suspect = (has(&HANDLES) && has(&ENDINGS))
        || has(&SHUTDOWNS)
        || (has(&["Capture", "Recapture"]) && !has(&["Get"]));
    is_suspect
        && !OTHER_APIS.iter().any(|prefix| name.starts_with(prefix))
        && !HARMLESS.split_ascii_whitespace().any(|harmless| harmless == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_sound_like_an_end_or_a_capture_are_suspect() {
        let suspects =
            ["cuCtxDestroy_v9", "cuBlueCtxRelease", "cuStreamResumeCapture", "cuShutdown"];
        assert_eq!(suspects.map(|name| may_end_or_capture(name.as_bytes())), [true; 4]);
        let others = [
            "cudaStreamDestroy",
            "cuStreamIsCapturing",
            "cuThreadExchangeStreamCaptureMode",
            "cuStreamGetCaptureInfo_v9",
            "cuEGLStreamConsumerReleaseFrame",
            "cuWidgetDestroy",
        ];
        assert_eq!(others.map(|name| may_end_or_capture(name.as_bytes())), [false; 6]);
    }
}
