// A user's own preloaded library, which wraps a driver function and one of the C library's.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int cuInit(unsigned flags) {
    puts("cuInit was called");
    return ((int (*)(unsigned))dlsym(RTLD_NEXT, "cuInit"))(flags);
}

// If RTLD_NEXT began anywhere but here, this would find itself.
int puts(const char* text) {
    fputs("wrapped: ", stdout);
    return ((int (*)(const char*))dlsym(RTLD_NEXT, "puts"))(text);
}
