// What the C programs share that run one scene, named by their argument, on the simulated driver.
// A comment marks each line that a test expects.

#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

int cuStreamCreate(void** stream, unsigned flags);
int cuStreamQuery(void* stream);
int cuStreamSynchronize(void* stream);
int cuStreamWaitValue32_v2(void* stream, void* address, unsigned value, unsigned flags);
int cuStreamWriteValue32_v2(void* stream, void* address, unsigned value, unsigned flags);
int cuStreamBeginCapture_v2(void* stream, int mode);
int cuStreamEndCapture(void* stream, void** graph);
int cuGraphInstantiateWithFlags(void** ready, void* graph, uint64_t flags);
int cuGraphLaunch(void* ready, void* stream);
int cuEventCreate(void** event, unsigned flags);
int cuEventRecord(void* event, void* stream);
int cuStreamWaitEvent(void* stream, void* event, unsigned flags);
int cuEventSynchronize(void* event);
int cuLaunchHostFunc(void* stream, void (*function)(void*), void* data);
int cuMemAlloc_v2(void** memory, size_t bytes);
int cuMemFree_v2(void* memory);

enum { BLOCKING = 0, NON_BLOCKING = 1, FOREVER_MS = 1000000 };

static void *context, *stream, *cell, *stamp, *fault;

#define CHECK(call) EXPECT((call) == 0)
// A macro, so that the launch is on the line that uses it.
#define LAUNCH(kernel, on, ms)                           \
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, on, \
                         (void*[]){&cell, &(uint64_t){1}, &(uint64_t){(ms)*1000000ULL}}, NULL))
#define SCENE(name) \
    if (count > 1 && !strcmp(words[1], #name)) return name(), 0

static void start(void) {
    void* module;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, ""));
    CHECK(cuModuleGetFunction(&stamp, module, "stamp"));
    CHECK(cuModuleGetFunction(&fault, module, "fault"));
    CHECK(cuMemAlloc_v2(&cell, 4096));
    CHECK(cuStreamCreate(&stream, NON_BLOCKING));
}

static pthread_t spawn(void* (*function)(void*)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, NULL));
    return thread;
}

// Returns once the test has created a file.
static void await_release(void) {
    while (access("release", F_OK)) usleep(10000);
}
