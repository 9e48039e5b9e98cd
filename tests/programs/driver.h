// The few declarations of cuda.h that the test programs need.

#include <stdio.h>
#include <stdlib.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuCtxSetCurrent(void* context);
int cuCtxSynchronize(void);
int cuModuleLoadData(void** module, const void* image);
int cuModuleGetFunction(void** function, void* module, const char* name);
int cuLaunchKernel(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned shared_bytes, void* stream, void** values, void** extra);
int cuMemAllocHost_v2(void** memory, size_t bytes);
int cuMemFreeHost(void* memory);
int cuStreamSynchronize_ptsz(void* stream);

#define EXPECT(condition)                                       \
    if (!(condition)) {                                         \
        fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
        exit(1);                                                \
    }
