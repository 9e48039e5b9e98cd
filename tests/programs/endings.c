// Programs that are ended while they wait, and their healthy twins.

#include <signal.h>
#include <sys/wait.h>

#include "scene.h"

int cuMemcpyDtoHAsync_v2(void* host, void* device, size_t bytes, void* stream);

static void read_result(void) {
    char result[8];
    CHECK(cuMemcpyDtoHAsync_v2(result, cell, sizeof result, stream));  // reads
}

static void stuck(void) {
    start();
    LAUNCH(stamp, stream, FOREVER_MS);  // never ends
    read_result();
}

static void* wait_for_ever(void* unused) {
    CHECK(cuCtxSetCurrent(context));
    LAUNCH(stamp, stream, FOREVER_MS);  // runs in the background
    return (void*)(intptr_t)cuStreamSynchronize(stream);
}

static void leave_with(int code) {
    start();
    spawn(wait_for_ever);
    await_release();
    code < 0 ? abort() : _exit(code);
}

static void aborts(void) { leave_with(-1); }
static void gives_up(void) { leave_with(3); }
static void finishes(void) { leave_with(0); }

// As a server does whose worker fails its liveness check.
static void kill_worker(int code) {
    pid_t worker = fork();
    if (!worker) stuck();
    await_release();
    kill(worker, SIGKILL);
    waitpid(worker, NULL, 0);
    exit(code);
}

static void loses_worker(void) { kill_worker(1); }
static void outlives_worker(void) { kill_worker(0); }

static void slow_steps(void) {
    start();
    for (int step = 0;; step++) {
        if (step == 1) fputs("has done a step\n", stderr);
        LAUNCH(stamp, stream, 6000);
        read_result();
    }
}

static void long_queue(void) {
    start();
    for (int i = 0; i < 600; i++) LAUNCH(stamp, stream, 100);
    CHECK(cuStreamSynchronize(stream));
}

static void deadlocks(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    start();
    pthread_mutex_lock(&mutex);
    pthread_mutex_lock(&mutex);  // locks again
}

static void own_work(void) {
    start();
    LAUNCH(stamp, stream, 1000);  // is its own work
    read_result();
}

static void load_behind(int is_other_stream) {
    void *other, *module;
    start();
    CHECK(cuStreamCreate(&other, NON_BLOCKING));
    LAUNCH(stamp, is_other_stream ? other : stream, 1000);  // holds up the load
    CHECK(cuModuleLoadData(&module, ""));                   // loads
    LAUNCH(stamp, stream, 0);
    CHECK(cuStreamSynchronize(stream));
}

static void behind_other_stream(void) { load_behind(1); }
static void behind_own_stream(void) { load_behind(0); }

static void faults(void) {
    char result[8];
    start();
    LAUNCH(stamp, stream, 2500);
    LAUNCH(fault, stream, 0);
    exit(cuMemcpyDtoHAsync_v2(result, cell, sizeof result, stream) != 0);
}

static void rests(void) {
    own_work();
    await_release();
}

int main(int count, char** words) {
    SCENE(stuck);
    SCENE(aborts);
    SCENE(gives_up);
    SCENE(finishes);
    SCENE(loses_worker);
    SCENE(outlives_worker);
    SCENE(slow_steps);
    SCENE(long_queue);
    SCENE(deadlocks);
    SCENE(own_work);
    SCENE(behind_other_stream);
    SCENE(behind_own_stream);
    SCENE(faults);
    SCENE(rests);
    return 2;
}
