// A layer that shares a GPU. It hooks dlsym, to hand out its own version of a driver function.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

static int refuse(void) { return 2; }

void* dlsym(void* handle, const char* name) {
    void* (*real)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    real = real ? real : dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
    const int is_limited = !strcmp(name, "cuMemAlloc_v2") || !strcmp(name, "cuDeviceGetCount");
    return is_limited ? refuse : real(handle, name);
}
