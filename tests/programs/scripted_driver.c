// A libcuda for calls and results that the simulated driver lacks. scripted.c sets the result.

#include <unistd.h>

// A negative one means that the call never returns.
int next_result;

#define CALL(name)                       \
    int name(void) {                     \
        while (next_result < 0) pause(); \
        return next_result;              \
    }

CALL(cuInit)
CALL(cuLaunchKernel)
CALL(cuStreamSynchronize)
CALL(cuStreamBeginCapture_v2)
CALL(cuStreamEndCapture)
CALL(cuCtxSetFlags)
CALL(cuFuncSetAttribute)
CALL(cuGreenCtxCreate)
CALL(cuMemcpyBatchAsync_v2)
CALL(cuMulticastBindMem)
