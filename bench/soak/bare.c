// The baseline: launch and wait in a bare loop, with the product's own kernels.
//
//     bare PTX MODE ROUNDS THREADS TIMED CPU
//
// MODE is a wait mode of `soak`, or `latch` for the time from a release until the
// kernel is seen to let go. With TIMED 0 the loop reads no clock. CPU is the first
// processor to pin the threads to. It prints one JSON object.

#define _GNU_SOURCE
#include <cuda.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// The product binds the CUDA 12.0 function, which newer headers rename.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end);

#define CHECK(call) check(call, #call)
#define WARM_UP 8
#define BRIEFLY_NS 50000
#define MOST_THREADS 64

enum mode { POLL, SPIN, YIELD, BLOCK, EVENT, CALLBACK, HYBRID, FLAG, LATCH, MODES };
static const char *const NAMES[MODES] = {"poll",     "spin",   "yield", "block", "event",
                                         "callback", "hybrid", "flag",  "latch"};
// Word offsets in the kernels' cells.
enum { TICKET = 2, RELEASE = 0, STARTED = 16, ENDED = 17 };

struct lane {
    CUstream stream;
    CUevent start, end;
    volatile uint64_t *cell;
    CUdeviceptr device_cell;
    sem_t asked, woken;
    uint64_t *times, began, ended;
    int cpu;
};

static enum mode mode;
static uint64_t rounds;
static int timed;
static CUcontext context;
static CUfunction kernel;
static pthread_barrier_t warmed_up;

static void check(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "%s returned %d\n", call, result);
        exit(1);
    }
}

static int pending(CUresult query) {
    if (query != CUDA_ERROR_NOT_READY) CHECK(query);
    return query == CUDA_ERROR_NOT_READY;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void launch(struct lane *lane, uint64_t ticket, uint64_t length_ns) {
    void *arguments[] = {&lane->device_cell, &ticket, &length_ns};
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, lane->stream, arguments, NULL));
}

static void wake(void *lane) { sem_post(&((struct lane *)lane)->woken); }

static void *deputy(void *argument) {
    struct lane *lane = argument;
    CHECK(cuCtxSetCurrent(context));
    while (sem_wait(&lane->asked) == 0) {
        CHECK(cuStreamSynchronize(lane->stream));
        wake(lane);
    }
    return NULL;
}

static void one_round(struct lane *lane, uint64_t ticket) {
    if (mode == EVENT) CHECK(cuEventRecord(lane->start, lane->stream));
    launch(lane, ticket, 0);
    switch (mode) {
    case POLL:
        while (pending(cuStreamQuery(lane->stream))) {}
        break;
    case FLAG:
        while (lane->cell[TICKET] != ticket) {}
        break;
    case EVENT: {
        float ms;
        CHECK(cuEventRecord(lane->end, lane->stream));
        while (pending(cuEventQuery(lane->end))) {}
        CHECK(cuEventElapsedTime(&ms, lane->start, lane->end));
        break;
    }
    case CALLBACK:
        CHECK(cuLaunchHostFunc(lane->stream, wake, lane));
        sem_wait(&lane->woken);
        break;
    case HYBRID:
        for (uint64_t began = now(); pending(cuStreamQuery(lane->stream));) {
            if (now() - began >= BRIEFLY_NS) {
                sem_post(&lane->asked);
                sem_wait(&lane->woken);
                break;
            }
        }
        break;
    default:
        CHECK(cuStreamSynchronize(lane->stream));
    }
}

// Holds for as long as `latch` does, and returns the time from the release to the let-go.
static uint64_t one_release(struct lane *lane, uint64_t ticket) {
    launch(lane, ticket, 1000000000);
    while (lane->cell[STARTED] < ticket) {}
    usleep(2000);
    uint64_t released = now();
    lane->cell[RELEASE] = ticket;
    while (lane->cell[ENDED] < 2 * ticket) {}
    uint64_t seen = now();
    CHECK(cuStreamSynchronize(lane->stream));
    return seen - released;
}

static void *measure(void *argument) {
    struct lane *lane = argument;
    pthread_t helper;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&lane->stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuEventCreate(&lane->start, 0));
    CHECK(cuEventCreate(&lane->end, 0));
    CHECK(cuMemHostAlloc((void **)&lane->cell, 256, CU_MEMHOSTALLOC_DEVICEMAP));
    memset((void *)lane->cell, 0, 256);
    CHECK(cuMemHostGetDevicePointer(&lane->device_cell, (void *)lane->cell, 0));
    sem_init(&lane->asked, 0, 0);
    sem_init(&lane->woken, 0, 0);
    if (mode == HYBRID) pthread_create(&helper, NULL, deputy, lane);
    for (int round = 0; round < WARM_UP && mode != LATCH; round++) one_round(lane, 0);
    CHECK(cuStreamSynchronize(lane->stream));

    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(lane->cpu, &only);
    if (mode != LATCH) sched_setaffinity(0, sizeof only, &only);
    pthread_barrier_wait(&warmed_up);

    uint64_t last = lane->began = now();
    for (uint64_t round = 1; round <= rounds; round++) {
        if (mode == LATCH) {
            lane->times[round - 1] = one_release(lane, round);
            continue;
        }
        one_round(lane, round);
        if (timed) {
            uint64_t time = now();
            lane->times[round - 1] = time - last;
            last = time;
        }
    }
    lane->ended = now();
    return NULL;
}

static int ascending(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

int main(int count, char **arguments) {
    static struct lane lanes[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    int thread_count = count == 7 ? atoi(arguments[4]) : 0;
    while (thread_count && mode < MODES && strcmp(NAMES[mode], arguments[2])) mode++;
    if (thread_count < 1 || thread_count > MOST_THREADS || mode == MODES) {
        fprintf(stderr, "usage: bare PTX MODE ROUNDS THREADS TIMED CPU\n");
        return 2;
    }
    rounds = strtoull(arguments[3], NULL, 10) / thread_count;
    timed = atoi(arguments[5]);
    uint64_t total = rounds * thread_count;
    uint64_t *times = malloc(total * sizeof *times);
    // Touched now, so that no page fault falls in the loop.
    memset(times, 1, total * sizeof *times);

    CUmodule module;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxSetFlags(0, mode == YIELD                     ? CU_CTX_SCHED_YIELD
                                        : mode == BLOCK || mode == HYBRID ? CU_CTX_SCHED_BLOCKING_SYNC
                                                                          : CU_CTX_SCHED_SPIN));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoad(&module, arguments[1]));
    CHECK(cuModuleGetFunction(&kernel, module, mode == LATCH ? "latch" : "stamp"));

    pthread_barrier_init(&warmed_up, NULL, thread_count);
    for (int i = 0; i < thread_count; i++) {
        lanes[i].times = times + i * rounds;
        lanes[i].cpu = atoi(arguments[6]) + i;
        pthread_create(&threads[i], NULL, measure, &lanes[i]);
    }
    uint64_t began = UINT64_MAX, ended = 0;
    for (int i = 0; i < thread_count; i++) {
        pthread_join(threads[i], NULL);
        if (lanes[i].began < began) began = lanes[i].began;
        if (lanes[i].ended > ended) ended = lanes[i].ended;
    }

    printf("{\"round_us\": %f", (ended - began) / 1e3 / total);
    if (timed) {
        qsort(times, total, sizeof *times, ascending);
        printf(", \"p50_us\": %f, \"p99_9_us\": %f", times[total / 2] / 1e3,
               times[total * 999 / 1000] / 1e3);
    }
    puts("}");
    fflush(stdout);
    _exit(0);
}
