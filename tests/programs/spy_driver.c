// A driver in front of the simulated one, which is renamed libcudb.so.1 for it. It prints the calls
// that only watch makes, and has one call that no release of CUDA has.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// The C library's own dlsym, since the one that watch preloads would record these calls.
static int (*behind(const char* name))() {
#ifdef __x86_64__
    const char* version = "GLIBC_2.2.5";
#else
    const char* version = "GLIBC_2.17";
#endif
    void* (*find)(void*, const char*) = dlvsym(RTLD_DEFAULT, "dlsym", version);
    return find(dlopen("libcudb.so.1", RTLD_NOW), name);
}

int cuStreamWriteValue32_v2(void* stream, void* address, unsigned value, unsigned flags) {
    puts("mark");
    return behind(__func__)(stream, address, value, flags);
}

int cuMemHostRegister_v2(void* address, size_t bytes, unsigned flags) {
    puts("register");
    return behind(__func__)(address, bytes, flags);
}

int cuMemHostUnregister(void* address) {
    puts("unregister");
    return behind(__func__)(address);
}

// With SLOW_QUERIES, the thread of watch is held up just before it uses the stream.
int cuStreamQuery(void* stream) {
    if (getenv("SLOW_QUERIES") && gettid() != getpid()) {
        close(creat("release", 0600));
        usleep(1500000);
    }
    return behind(__func__)(stream);
}

// With NO_NAMES it cannot name a kernel, as before CUDA 12.3.
static int name_of(const char* call, char** name, void* handle) {
    enum { NOT_SUPPORTED = 801 };
    return getenv("NO_NAMES") ? NOT_SUPPORTED : behind(call)(name, handle);
}

int cuFuncGetName(char** name, void* function) { return name_of(__func__, name, function); }
int cuKernelGetName(char** name, void* kernel) { return name_of(__func__, name, kernel); }

int cuBlueCtxDestroy(void) { return 0; }
