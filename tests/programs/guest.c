// Programs that watch must leave as they are, and queues that it must tell from a hang.

#define _GNU_SOURCE
#include <dlfcn.h>

#include "scene.h"

int cuGreenCtxCreate(void** green, void* resources, int device, unsigned flags);
int cuCtxFromGreenCtx(void** context, void* green);
int cuGreenCtxStreamCreate(void** stream, void* green, unsigned flags, int priority);
int cuGreenCtxDestroy(void* green);
int cuStreamDestroy_v2(void* stream);
int cuStreamBeginRecaptureToGraph(void* stream, int mode, void* graph, void* callback, void* data);
int cuMemcpyDtoDAsync_v2(void* to, void* from, size_t bytes, void* stream);
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream);
int cuLaunchKernelEx(void* configuration, void* function, void** values, void** extra);

// At the bandwidth that the tests give the simulated driver, this takes 20 ms.
enum { LARGE = 20 << 20 };

#define LAUNCH_DEPENDENT(ms)                                                               \
    CHECK(cuLaunchKernelEx(&(Configuration){{1, 1, 1, 1, 1, 1}, stream, overlaps, 1}, stamp, \
                           (void*[]){&cell, &(uint64_t){1}, &(uint64_t){(ms)*1000000ULL}}, NULL))

typedef struct {
    unsigned shape[7];
    void *stream, *attributes;
    unsigned count;
} Configuration;

static unsigned overlaps[18] = {6, 0, 1};

static void* new_green(void) {
    void *green, *own;
    CHECK(cuGreenCtxCreate(&green, NULL, 0, 1) || cuCtxFromGreenCtx(&own, green));
    CHECK(cuCtxSetCurrent(own));
    return green;
}

// The wait for the last kernel gives watch the time to ask about the green context's.
static void green_ends(void) {
    void* green = new_green();
    LAUNCH(stamp, NULL, 1);
    CHECK(cuCtxSetCurrent(context) || cuGreenCtxDestroy(green));
    LAUNCH(stamp, stream, 500);
    CHECK(cuStreamSynchronize(stream));
}

static void green_hangs(void) {
    void *green = new_green(), *own;
    CHECK(cuCtxSetCurrent(context) || cuGreenCtxStreamCreate(&own, green, NON_BLOCKING, 0));
    LAUNCH(stamp, own, 0);
    LAUNCH(stamp, own, FOREVER_MS);  // hangs in a green context
    cuCtxSynchronize();
}

// The driver in front of the simulated one creates the file once the query has begun.
static void destroys_during_query(void) {
    LAUNCH(stamp, stream, 0);
    await_release();
    CHECK(cuStreamDestroy_v2(stream));
}

static void recaptures(void) {
    void* graph;
    CHECK(cuStreamBeginRecaptureToGraph(stream, 0, NULL, NULL, NULL));
    LAUNCH(stamp, stream, 0);
    CHECK(cuStreamEndCapture(stream, &graph));
}

static void resets(void) {
    LAUNCH(stamp, stream, 0);
    CHECK(cuStreamSynchronize(stream) || cuDevicePrimaryCtxReset_v2(0));
}

static void ends_idle(void) {
    LAUNCH(stamp, stream, 0);
    CHECK(cuStreamSynchronize(stream));
}

static void ends_busy(void) { LAUNCH(stamp, stream, FOREVER_MS); }

static void queue_transfers(int count) {
    for (int i = 0; i < count; i++) {
        CHECK(i % 2 ? cuMemsetD8Async(cell, 0, LARGE, stream) : cuMemcpyDtoDAsync_v2(cell, cell, LARGE, stream));
    }
}

static void transfers(void) {
    LAUNCH(stamp, stream, 0);
    queue_transfers(150);
    CHECK(cuStreamSynchronize(stream));
}

static void stuck_among_transfers(void) {
    queue_transfers(5);
    LAUNCH(stamp, stream, FOREVER_MS);  // is stuck among transfers
    queue_transfers(150);
    cuStreamSynchronize(stream);
}

static void dependents(void) {
    for (int i = 0; i < 150; i++) LAUNCH_DEPENDENT(20);
    CHECK(cuStreamSynchronize(stream));
}

static void stuck_among_dependents(void) {
    for (int i = 0; i < 10; i++) LAUNCH_DEPENDENT(20);
    LAUNCH_DEPENDENT(FOREVER_MS);  // is stuck among dependent launches
    for (int i = 0; i < 10; i++) LAUNCH_DEPENDENT(20);
    cuStreamSynchronize(stream);
}

static void turns_slow(void) {
    for (int i = 0; i < 500; i++) LAUNCH(stamp, stream, 0);
    for (int i = 0; i < 40; i++) LAUNCH(stamp, stream, 80);
    CHECK(cuStreamSynchronize(stream));
}

static void unknown_call(void) {
    CHECK(!dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuBlueCtxDestroy"));
    dependents();
}

// All the launches are queued behind a closed gate.
static void many_streams(void) {
    void *streams[30], *flag;
    CHECK(cuMemAllocHost_v2(&flag, 4));
    memset(flag, 0, 4);
    for (int i = 0; i < 30; i++) CHECK(cuStreamCreate(streams + i, NON_BLOCKING));
    for (int i = 0; i < 30; i++) CHECK(cuStreamWaitValue32_v2(streams[i], flag, 1, 0));
    for (int i = 0; i < 950; i++) LAUNCH(stamp, streams[i % 30], 0);
    *(volatile unsigned*)flag = 1;
    CHECK(cuCtxSynchronize());
}

int main(int count, char** words) {
    start();
    SCENE(green_ends);
    SCENE(green_hangs);
    SCENE(destroys_during_query);
    SCENE(recaptures);
    SCENE(resets);
    SCENE(ends_idle);
    SCENE(ends_busy);
    SCENE(transfers);
    SCENE(stuck_among_transfers);
    SCENE(dependents);
    SCENE(stuck_among_dependents);
    SCENE(turns_slow);
    SCENE(unknown_call);
    SCENE(many_streams);
    return 2;
}
