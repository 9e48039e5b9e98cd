// With -DDRIVER, a driver that has room for one allocation and shuts down at exit. With -DRUNTIME,
// a runtime over it. Otherwise a program: an allocator that retries, and a pool that outlives both.

#include <stdlib.h>
#include <unistd.h>

int cuInit(unsigned flags);
int cuMemAlloc_v2(void** memory, size_t bytes);
int cuMemFree_v2(void* memory);
int cuEventSynchronize(void* event);
int cuGetProcAddress(const char* name, void** function, int version, unsigned long flags);

#ifdef DRIVER
static int is_full, code;
static void shut_down(void) { code = 4; }
static int get_current(void** context) { return *context = NULL, code; }

int cuInit(unsigned flags) { return atexit(shut_down); }
int cuMemAlloc_v2(void** memory, size_t bytes) { return *memory = &code, is_full++ ? 2 : 0; }
int cuMemFree_v2(void* memory) { return usleep(200000), is_full = 0; }
int cuEventSynchronize(void* event) { return code; }
int cuGetProcAddress(const char* name, void** function, int version, unsigned long flags) {
    return *function = get_current, 0;
}
#elif defined RUNTIME
static int (*get_current)(void**);

int cudaStart(void) {
    return cuGetProcAddress("cuCtxGetCurrent", (void**)&get_current, 12000, 0) || cuInit(0);
}

int cudaEventSynchronize(void* event) {
    void* context;
    return get_current(&context) ?: cuEventSynchronize(event);
}
#else
int cudaStart(void);
int cudaEventSynchronize(void* event);

static void* cached;

static void allocate(void) {
    while (cuMemAlloc_v2(&cached, 1 << 20) != 0) cuMemFree_v2(cached);  // retries
}

static void release_pool(void) {
    cuEventSynchronize(NULL);    // late in the driver
    cudaEventSynchronize(NULL);  // late in the runtime
}

int main(void) {
    atexit(release_pool);
    cudaStart();
    for (int i = 0; i < 3; i++) allocate();
    return cudaEventSynchronize(NULL);
}
#endif
