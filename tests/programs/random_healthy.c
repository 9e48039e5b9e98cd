// A correct program that a seed decides: random_healthy KERNELS SEED
//
// Its threads make and destroy contexts, streams and graphs side by side, often with work still
// queued, and pause now and then so that watch asks the driver about that work. It prints a digest
// of every result, which does not depend on the order in which the threads run.

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_THREADS = 4, MOST_NODES = 200, BYTES = 1 << 20, THREAD_LOCAL = 1, PROGRAMMATIC = 6 };

// What the threads of one phase do. Ending a context can break another thread's capture.
enum Phase { CAPTURES, CONTEXTS, LAST_RELEASES, PHASES };

typedef struct {
    unsigned seed;
    uint64_t digest, ticket;
    enum Phase phase;
    void *stamp, *cell, *buffer;
} Thread;

typedef struct {
    void* function;
    unsigned shape[7];
    void *values, *extra, *kernel, *context;
} KernelNode;

static void* driver;
static char kernels[1 << 16];

#define FIND(name) ((int (*)())dlsym(driver, #name))
#define CU(name, ...)                                                \
    do {                                                             \
        int code = FIND(name)(__VA_ARGS__);                          \
        if (code) printf("line %d: %d\n", __LINE__, code), exit(1); \
    } while (0)

static int draw(Thread* own, int below) { return rand_r(&own->seed) % below; }

static void pause_sometimes(Thread* own) {
    static const int MILLISECONDS[] = {0, 0, 0, 1, 10, 20, 30, 110};
    usleep(1000 * MILLISECONDS[draw(own, 8)]);
}

static void prepare(Thread* own, void* context) {
    void* module;
    CU(cuCtxSetCurrent, context);
    CU(cuModuleLoadData, &module, kernels);
    CU(cuModuleGetFunction, &own->stamp, module, "stamp");
    CU(cuMemAlloc_v2, &own->cell, 4096L);
    CU(cuMemAlloc_v2, &own->buffer, 2L * BYTES);
}

static void queue_work(Thread* own, void* stream) {
    for (int count = (int[]){1, 3, 10, 130}[draw(own, 4)]; count > 0; count--) {
        uint64_t length = draw(own, count == 1 ? 3 : 100) ? 0 : 25000000;
        void* values[] = {&own->cell, &own->ticket, &length};
        unsigned attribute[18] = {PROGRAMMATIC, 0, 1};
        struct {
            unsigned shape[7];
            void *stream, *attributes;
            unsigned count;
        } dependent = {{1, 1, 1, 1, 1, 1}, stream, attribute, 1};
        own->ticket++;
        switch (draw(own, 8)) {
            case 0: CU(cuMemcpyDtoDAsync_v2, own->buffer, own->buffer + BYTES, (size_t)BYTES, stream); break;
            case 1: CU(cuMemsetD8Async, own->buffer, 7, (size_t)BYTES, stream); break;
            case 2 ... 4: CU(cuLaunchKernelEx, &dependent, own->stamp, values, NULL); break;
            default: CU(cuLaunchKernel, own->stamp, 1, 1, 1, 1, 1, 1, 0, stream, values, NULL);
        }
    }
}

// Runs a last kernel, and adds the ticket that it wrote to the digest.
static void finish(Thread* own, void* stream) {
    uint64_t written[3] = {0}, length = 0;
    CU(cuLaunchKernel, own->stamp, 1, 1, 1, 1, 1, 1, 0, stream, (void*[]){&own->cell, &own->ticket, &length}, NULL);
    CU(cuMemcpyDtoHAsync_v2, written, own->cell, sizeof written, stream);
    CU(cuStreamSynchronize, stream);
    own->digest = 31 * own->digest + written[2] + own->ticket;
}

// Another stream takes over, so that nothing but a query shows how far the first has come.
static void hand_over(Thread* own, void* from, void* to) {
    void* event;
    CU(cuEventCreate, &event, 2);
    CU(cuEventRecord, event, from);
    CU(cuStreamWaitEvent, to, event, 0);
    CU(cuEventDestroy_v2, event);
}

static void use_a_stream(Thread* own, void* main_stream) {
    void* stream;
    CU(cuStreamCreate, &stream, 1);
    queue_work(own, stream);
    hand_over(own, stream, main_stream);
    pause_sometimes(own);
    CU(cuStreamDestroy_v2, stream);
    finish(own, main_stream);
}

static void capture(Thread* own, void* stream) {
    void *graph, *ready;
    queue_work(own, stream);
    pause_sometimes(own);
    CU(cuStreamBeginCapture_v2, stream, THREAD_LOCAL);
    queue_work(own, stream);
    pause_sometimes(own);
    CU(cuStreamEndCapture, stream, &graph);
    size_t nodes = 0;
    CU(cuGraphInstantiateWithFlags, &ready, graph, 0L);
    CU(cuGraphGetNodes, graph, NULL, &nodes);
    own->digest += nodes;
    CU(cuGraphLaunch, ready, stream);
    finish(own, stream);
    CU(cuGraphExecDestroy, ready);
    CU(cuGraphDestroy, graph);
}

// Builds a graph that a seed decides: a chain, or one with branches.
static void* build(Thread* own, unsigned seed, int count, void** nodes) {
    void* graph;
    CU(cuGraphCreate, &graph, 0);
    int branching = rand_r(&seed) % 3 * 10;
    for (int i = 0; i < count; i++) {
        uint64_t ticket = own->ticket + i, length = 0;
        void* after[2] = {i ? nodes[i - 1] : NULL};
        size_t edges = i > 0;
        if (i > 2 && rand_r(&seed) % 100 < branching) {
            after[1] = nodes[rand_r(&seed) % (i - 1)];
            if (rand_r(&seed) % 2) edges = 2;
            else after[0] = after[1];
        }
        KernelNode kernel = {own->stamp, {1, 1, 1, 1, 1, 1}, (void*[]){&own->buffer, &ticket, &length}};
        CU(cuGraphAddKernelNode_v2, &nodes[i], graph, after, edges, &kernel);
    }
    return graph;
}

static void add_to_digest(Thread* own, void** nodes, void** listed, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int index = 0;
        while (index < MOST_NODES && nodes[index] != listed[i]) index++;
        own->digest = 31 * own->digest + index;
    }
}

// Adds all that a program can ask about a graph's shape to the digest, in the driver's order.
static void inspect(Thread* own, void* graph, void** nodes) {
    void *from[2 * MOST_NODES], *to[2 * MOST_NODES];
    size_t count = 2 * MOST_NODES;
    CU(cuGraphGetNodes, graph, from, &count);
    add_to_digest(own, nodes, from, count);
    count = 2 * MOST_NODES;
    CU(cuGraphGetEdges, graph, from, to, &count);
    add_to_digest(own, nodes, from, count);
    add_to_digest(own, nodes, to, count);
}

static void update_graphs(Thread* own, void* stream) {
    void *nodes[MOST_NODES] = {0}, *others[MOST_NODES] = {0}, *ready, *clone;
    int seed = draw(own, 1 << 30), count = 2 + draw(own, MOST_NODES - 12);
    void* graph = build(own, seed, count, nodes);
    if (draw(own, 2)) finish(own, stream);
    CU(cuGraphInstantiateWithFlags, &ready, graph, 0L);
    inspect(own, graph, nodes);
    for (int round = 0; round < 6; round++) {
        CU(cuGraphLaunch, ready, stream);
        // A graph that is a little longer could be taken for the first one with its marks.
        int more = round % 2 * (1 + draw(own, 3));
        void* other = build(own, seed + (round == 4), count + more, others);
        uint64_t result[3] = {0};
        int code = FIND(cuGraphExecUpdate_v2)(ready, other, result);
        own->digest = 31 * own->digest + code + (unsigned)result[0];
        inspect(own, other, others);
        CU(cuGraphDestroy, other);
    }
    uint64_t ticket = own->ticket + 1000, length = 0, written[3] = {0};
    KernelNode kernel = {own->stamp, {1, 1, 1, 1, 1, 1}, (void*[]){&own->cell, &ticket, &length}};
    CU(cuGraphExecKernelNodeSetParams_v2, ready, nodes[draw(own, count)], &kernel);
    CU(cuGraphLaunch, ready, stream);
    CU(cuGraphExecDestroy, ready);
    CU(cuMemcpyDtoHAsync_v2, written, own->cell, sizeof written, stream);
    CU(cuStreamSynchronize, stream);
    CU(cuGraphClone, &clone, graph);
    for (int i = 0; i < count; i++) CU(cuGraphNodeFindInClone, &others[i], nodes[i], clone);
    memset(others + count, 0, (MOST_NODES - count) * sizeof *others);
    inspect(own, clone, others);
    own->digest += written[2];
    CU(cuGraphDestroy, clone);
    CU(cuGraphDestroy, graph);
}

static void use_a_context(Thread* own, void* primary) {
    Thread inner = {.seed = draw(own, 1 << 30)};
    void *context, *stream = NULL;
    CU(cuCtxCreate_v2, &context, 0, 0);
    prepare(&inner, context);
    if (draw(own, 2)) CU(cuStreamCreate, &stream, draw(own, 2));
    finish(&inner, stream);
    if (draw(own, 2)) update_graphs(&inner, stream);
    queue_work(&inner, stream);
    pause_sometimes(own);
    CU(cuCtxDestroy_v2, context);
    CU(cuCtxSetCurrent, primary);
    own->digest += inner.digest;
}

static void use_a_green_context(Thread* own, void* primary, void* main_stream) {
    uint64_t whole[128] = {0}, part[128] = {0};
    void *resources = NULL, *green, *context, *stream = NULL;
    if (FIND(cuDeviceGetDevResource)) {
        CU(cuDeviceGetDevResource, 0, whole, 1);
        CU(cuDevSmResourceSplitByCount, part, &(unsigned){1}, whole, NULL, 0, 16);
        CU(cuDevResourceGenerateDesc, &resources, part, 1);
    }
    CU(cuGreenCtxCreate, &green, resources, 0, 1);
    CU(cuCtxFromGreenCtx, &context, green);
    int has_stream = draw(own, 2);
    if (has_stream) CU(cuGreenCtxStreamCreate, &stream, green, 1, 0);
    CU(cuCtxSetCurrent, context);
    queue_work(own, stream);
    hand_over(own, stream, main_stream);
    CU(cuCtxSetCurrent, primary);
    finish(own, main_stream);
    if (has_stream) CU(cuStreamDestroy_v2, stream);
    pause_sometimes(own);
    CU(cuGreenCtxDestroy, green);
}

static void* run(void* argument) {
    Thread* own = argument;
    for (int round = 1 + draw(own, 2); round > 0; round--) {
        void *primary, *stream;
        CU(cuDevicePrimaryCtxRetain, &primary, 0);
        if (own->phase == CAPTURES) CU(cuCtxSetCurrent, primary);
        else prepare(own, primary);
        CU(cuStreamCreate, &stream, 1);
        for (int step = 1 + draw(own, 3); step > 0; step--) {
            int kind = draw(own, 4);
            if (kind == 0) use_a_stream(own, stream);
            else if (own->phase == CAPTURES && kind == 1) update_graphs(own, stream);
            else if (own->phase == CAPTURES) capture(own, stream);
            else if (kind == 1) use_a_context(own, primary);
            else use_a_green_context(own, primary, stream);
        }
        // The stream is left to end with its context, with work that is not known to have finished.
        queue_work(own, stream);
        // That work may still write its cell during the next round, which therefore gets another.
        own->cell += 256;
        pause_sometimes(own);
        CU(cuDevicePrimaryCtxRelease_v2, 0);
        pause_sometimes(own);
    }
    return NULL;
}

int main(int count, char** words) {
    FILE* file = count == 3 ? fopen(words[1], "r") : NULL;
    if (!file || !fread(kernels, 1, sizeof kernels - 1, file)) return 2;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) return 3;
    Thread first = {.seed = atoi(words[2])};
    CU(cuInit, 0);
    for (int phases = 1 + draw(&first, 2); phases > 0; phases--) {
        Thread threads[MOST_THREADS];
        pthread_t ids[MOST_THREADS];
        enum Phase phase = draw(&first, PHASES);
        int thread_count = 1 + draw(&first, MOST_THREADS);
        void* primary;
        if (phase != LAST_RELEASES) CU(cuDevicePrimaryCtxRetain, &primary, 0);
        for (int i = 0; i < thread_count; i++) {
            threads[i] = (Thread){.seed = draw(&first, 1 << 30), .phase = phase};
            if (phase == CAPTURES) prepare(&threads[i], primary);
        }
        for (int i = 0; i < thread_count; i++) pthread_create(&ids[i], NULL, run, &threads[i]);
        for (int i = 0; i < thread_count; i++) {
            pthread_join(ids[i], NULL);
            printf("phase %d, thread %d: %lx\n", phase, i, threads[i].digest);
        }
        if (phase == LAST_RELEASES) continue;
        int resets = draw(&first, 2);
        if (resets) CU(cuDevicePrimaryCtxReset_v2, 0);
        pause_sometimes(&first);
        CU(cuDevicePrimaryCtxRelease_v2, 0);
    }
    return 0;
}
