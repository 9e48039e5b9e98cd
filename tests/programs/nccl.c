// A small stand-in for libnccl.so.2 on the simulated driver. It moves no data.
//
// A transfer is a latch kernel that ends once the streams of all its ranks have reached it. The
// ranks meet in a file that the unique id names.

#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define RANKS 4
// One for collectives, and one for each ordered pair of ranks.
#define LANES (1 + RANKS * RANKS)
#define INVALID_ARGUMENT 4

int cuMemHostRegister_v2(void* memory, size_t bytes, unsigned flags);
int cuStreamWriteValue32_v2(void* stream, volatile uint32_t* address, uint32_t value, unsigned);

typedef struct { char path[128]; } Id;

typedef struct {
    volatile uint32_t joined[RANKS], reached[LANES][RANKS], colours[RANKS], is_cut;
} Shared;

typedef struct {
    Id id;
    int rank, size;
    Shared* shared;
    uint64_t entered[LANES];
    volatile uint64_t cells[LANES][32];
} Communicator;

static struct { Communicator* communicator; int lane; void* stream; } pending[16];
static int depth, pending_count;

static void* release(void* argument) {
    for (Communicator* c = argument;; usleep(1000)) {
        for (int lane = 0; lane < LANES && !c->shared->is_cut; lane++) {
            uint32_t least = -1;
            for (int rank = 0; rank < c->size; rank++) {
                int takes_part = !lane || rank == (lane - 1) / RANKS || rank == (lane - 1) % RANKS;
                if (takes_part && c->shared->reached[lane][rank] < least) least = c->shared->reached[lane][rank];
            }
            c->cells[lane][0] = least;
        }
    }
    return NULL;
}

int ncclCommInitRank(Communicator** out, int size, Id id, int rank) {
    Communicator* c = *out = calloc(1, sizeof *c);
    // Such a one is never used, so it needs no file and no thread.
    if (id.path[0] == '#') return 0;
    int file = open(id.path, O_RDWR | O_CREAT, 0600);
    EXPECT(file >= 0 && ftruncate(file, sizeof(Shared)) == 0);
    c->id = id, c->rank = rank, c->size = size;
    c->shared = mmap(NULL, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    EXPECT(!cuMemHostRegister_v2(c->shared, sizeof(Shared), 0) && !cuMemHostRegister_v2(c, sizeof *c, 0));
    c->shared->joined[rank] = 1;
    for (int other = 0; other < size; other++) {
        while (!c->shared->joined[other]) usleep(1000);
    }
    pthread_t thread;
    return pthread_create(&thread, NULL, release, c);
}

// It takes the key for the new rank, and can split a communicator once.
int ncclCommSplit(Communicator* parent, int colour, int key, Communicator** out, void* config) {
    int size = 0;
    parent->shared->colours[parent->rank] = colour + 1;
    for (int other = 0; other < parent->size; other++) {
        while (!parent->shared->colours[other]) usleep(1000);
        size += parent->shared->colours[other] == colour + 1u;
    }
    Id id = {0};
    snprintf(id.path, sizeof id.path, "%.100s.%d", parent->id.path, colour);
    return ncclCommInitRank(out, size, id, key);
}

int ncclCommCount(Communicator* c, int* size) { return *size = c->size, 0; }
int ncclCommUserRank(Communicator* c, int* rank) { return *rank = c->rank, 0; }

// With the network cut, it never returns.
int ncclCommDestroy(Communicator* c) {
    while (c->shared->is_cut) usleep(1000);
    return 0;
}

static int flush(void) {
    static void *module, *kernel;
    if (!module) {
        EXPECT(cuModuleLoadData(&module, "") == 0);
        EXPECT(cuModuleGetFunction(&kernel, module, "ncclDevKernel_latch") == 0);
    }
    // A group's transfers all begin before any waits.
    for (int i = 0; i < pending_count; i++) {
        Communicator* c = pending[i].communicator;
        int lane = pending[i].lane;
        EXPECT(!cuStreamWriteValue32_v2(pending[i].stream, &c->shared->reached[lane][c->rank], ++c->entered[lane], 0));
    }
    for (int i = 0; i < pending_count; i++) {
        Communicator* c = pending[i].communicator;
        uint64_t cell = (uint64_t)c->cells[pending[i].lane], timeout_ns = 120e9;
        void* values[] = {&cell, &c->entered[pending[i].lane], &timeout_ns};
        EXPECT(!cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, pending[i].stream, values, NULL));
    }
    return pending_count = 0;
}

static int transfer(Communicator* c, int type, int lane, void* stream) {
    if (type > 11) return INVALID_ARGUMENT;
    pending[pending_count].communicator = c, pending[pending_count].lane = lane;
    pending[pending_count++].stream = stream;
    return depth ? 0 : flush();
}

int ncclGroupStart(void) { return depth++, 0; }
int ncclGroupEnd(void) { return --depth ? 0 : flush(); }

int ncclAllReduce(void* in, void* out, size_t count, int type, int op, Communicator* c, void* stream) {
    return transfer(c, type, 0, stream);
}

int ncclReduce(void* in, void* out, size_t count, int type, int op, int root, Communicator* c, void* stream) {
    return transfer(c, type, 0, stream);
}

int ncclSend(void* data, size_t count, int type, int peer, Communicator* c, void* stream) {
    return transfer(c, type, 1 + c->rank * RANKS + peer, stream);
}

int ncclRecv(void* data, size_t count, int type, int peer, Communicator* c, void* stream) {
    return transfer(c, type, 1 + peer * RANKS + c->rank, stream);
}

void cut_network(Communicator* c) { c->shared->is_cut = 1; }
