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

int main(int count, char** words) {
    start();
    SCENE(fits);
    SCENE(overflows);
    SCENE(resets);
    SCENE(graph);
    SCENE(value);
    SCENE(moving);
    SCENE(faults);
    return 2;
}
