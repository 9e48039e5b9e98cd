// Work on the device that is stuck, slow or faulty.

#include "scene.h"

// The pauses let the stream earn as many marks as it can get.
static void fill(int launches) {
    LAUNCH(stamp, stream, FOREVER_MS);  // holds the queue
    for (int i = 0; i < launches; i++) {
        LAUNCH(stamp, stream, 0);
        usleep(500);
    }
    _exit(0);
}

static void fits(void) { fill(950); }

static void overflows(void) { fill(1100); }

static void resets(void) {
    for (int i = 0; i < 3; i++) {
        for (int k = 0; k < 4; k++) LAUNCH(stamp, stream, 0);
        CHECK(cuCtxSynchronize());
        CHECK(cuDevicePrimaryCtxReset_v2(0));
        start();
    }
    LAUNCH(stamp, stream, 0);
    LAUNCH(stamp, stream, FOREVER_MS);  // follows the resets
    LAUNCH(stamp, stream, 0);
    cuCtxSynchronize();
}

static void graph(void) {
    void *captured, *ready;
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    LAUNCH(stamp, stream, 0);           // is captured first
    LAUNCH(stamp, stream, FOREVER_MS);  // is captured second
    CHECK(cuStreamEndCapture(stream, &captured));
    CHECK(cuGraphInstantiateWithFlags(&ready, captured, 0));
    CHECK(cuGraphLaunch(ready, stream));  // replays
    cuStreamSynchronize(stream);
}

static void value(void) {
    void* flag;
    CHECK(cuMemAllocHost_v2(&flag, 4));
    memset(flag, 0, 4);
    CHECK(cuStreamWaitValue32_v2(stream, flag, 1, 0));  // waits for a value
    LAUNCH(stamp, stream, 0);
    cuStreamSynchronize(stream);
}

static void moving(void) {
    for (int i = 0; i < 30; i++) LAUNCH(stamp, stream, 120);
    CHECK(cuStreamSynchronize(stream));
}

// The later marks are further apart than the timeout, though each kernel is short.
static void burst(void) {
    for (int i = 0; i < 130; i++) LAUNCH(stamp, stream, 40);
    CHECK(cuStreamSynchronize(stream));
}

static void write_behind(void) {
    void *flag, *other;
    CHECK(cuMemAllocHost_v2(&flag, 4) || cuStreamCreate(&other, NON_BLOCKING));
    memset(flag, 0, 4);
    LAUNCH(stamp, other, FOREVER_MS);  // holds the write
    CHECK(cuStreamWaitValue32_v2(stream, flag, 1, 0));
    CHECK(cuStreamWriteValue32_v2(other, flag, 1, 0));
    cuStreamSynchronize(stream);
}

// The stream is held until all three are queued, so that only the wait can get the error.
static void faults(void) {
    void* flag;
    CHECK(cuMemAllocHost_v2(&flag, 4));
    memset(flag, 0, 4);
    CHECK(cuStreamWaitValue32_v2(stream, flag, 1, 0));
    LAUNCH(stamp, stream, 0);
    LAUNCH(fault, stream, 0);  // faults
    LAUNCH(stamp, stream, 0);
    *(volatile unsigned*)flag = 1;
    cuStreamSynchronize(stream);  // gets the error
}

// No mark of the first stream shows that its launch has finished, but the second stream's does.
static void handed_over(void) {
    void *other, *done, *after;
    CHECK(cuStreamCreate(&other, NON_BLOCKING));
    CHECK(cuEventCreate(&done, 0) || cuEventCreate(&after, 0));
    LAUNCH(stamp, stream, 0);
    CHECK(cuEventRecord(done, stream) || cuStreamWaitEvent(other, done, 0));
    LAUNCH(stamp, other, FOREVER_MS);  // takes over
    CHECK(cuEventRecord(after, other) || cuStreamWaitEvent(stream, after, 0));
    cuStreamSynchronize(stream);
}

// The last launch is due a mark, which fails as the launch does.
static void launches_after_fault(void) {
    LAUNCH(fault, stream, 0);
    for (;; usleep(5000)) {
        if (cuLaunchKernel(stamp, 1, 1, 1, 1, 1, 1, 0, stream, (void*[]){&cell, &cell, &(uint64_t){0}}, NULL)) return;
    }
}

static void free_cell(void) { CHECK(cuMemFree_v2(cell)); }

static void frees_at_exit(void) { atexit(free_cell); }

int main(int count, char** words) {
    start();
    SCENE(fits);
    SCENE(overflows);
    SCENE(resets);
    SCENE(graph);
    SCENE(value);
    SCENE(moving);
    SCENE(faults);
    SCENE(burst);
    SCENE(write_behind);
    SCENE(frees_at_exit);
    SCENE(handed_over);
    SCENE(launches_after_fault);
    return 2;
}
