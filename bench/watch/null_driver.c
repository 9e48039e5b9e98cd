// A libcuda.so.1 whose calls do nothing, to time the wrapper by itself on a machine with no GPU.

#define NOTHING(name) \
    int name(void) { return 0; }

NOTHING(cuInit)
NOTHING(cuCtxSetCurrent)
NOTHING(cuEventCreate)
NOTHING(cuEventQuery)
NOTHING(cuStreamCreate)
NOTHING(cuStreamQuery)
NOTHING(cuStreamSynchronize)
NOTHING(cuLaunchKernel)
NOTHING(cuMemHostRegister_v2)
NOTHING(cuThreadExchangeStreamCaptureMode)

int cuDevicePrimaryCtxRetain(void** context) {
    *context = context;
    return 0;
}

// These let the shim place its marks, each of which is reached at once.
int cuMemHostGetDevicePointer_v2(void** on_device, void* on_host) {
    *on_device = on_host;
    return 0;
}

int cuStreamWriteValue32_v2(void* stream, unsigned* address, unsigned value) {
    (void)stream;
    *address = value;
    return 0;
}
