// A plugin that reaches the driver both by linking and through dlsym.

#include <dlfcn.h>

#include "driver.h"

int work(void) {
    void* memory;
    int (*synchronize)(void) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxSynchronize");
    return cuMemAllocHost_v2(&memory, 64) || synchronize();
}
