// Three ranks that make and use communicators in the less common ways: communicators.c SCENE [faulty]
//
// Each scene is correct, unless `faulty` is given. Then rank 1 strays.

#include <pthread.h>
#include <sys/wait.h>

#include "scene.h"

typedef struct { char path[128]; } Id;
int ncclCommInitRank(void** out, int size, Id id, int rank);
int ncclCommInitRankConfig(void** out, int size, Id id, int rank, void* config);
int ncclCommInitAll(void** out, int size, int* devices);
int ncclCommSplit(void* parent, int colour, int key, void** out, void* config);
int ncclCommShrink(void* parent, int* leavers, int count, void** out, void* config, int flags);
int ncclCommGrow(void* parent, int size, Id* id, int rank, void** out, void* config);
int ncclCommWindowRegister(void* communicator, void* data, size_t bytes, void** window, int flags);
int ncclCommGetAsyncError(void* communicator, int* state);
int ncclCommRevoke(void* communicator, int flags);
int ncclCommDestroy(void* communicator);
int ncclGroupStart(void), ncclGroupEnd(void), ncclGroupSimulateEnd(void* estimate);
int ncclAllReduce(void*, void*, size_t count, int type, int op, void* communicator, void* stream);
int ncclReduce(void*, void*, size_t count, int type, int op, int root, void* communicator, void* stream);
int ncclReduceConfig(void*, void*, size_t count, int type, int op, int root, void* communicator, void* stream, void*);
int ncclBroadcast(void*, void*, size_t count, int type, int root, void* communicator, void* stream);
int ncclBlueReduce(void* communicator, void* stream);
int cuCtxGetCurrent(void** context);

enum { SIZE = 3, UINT8 = 1, FLOAT32 = 7, NO_TYPE = 99, INVALID_ARGUMENT = 4, IN_PROGRESS = 7 };

static int rank, is_faulty, strays;

#define REDUCE(communicator, count) CHECK(ncclAllReduce(NULL, NULL, count, FLOAT32, 0, communicator, stream))

static void* join(int size, Id id) {
    void* communicator;
    CHECK(ncclCommInitRank(&communicator, size, id, rank));
    return communicator;
}

static void* world(void) { return join(SIZE, (Id){"world"}); }

static void hold_if_faulty(void) {
    if (strays) pause();  // holds
}

static void configured(void) {
    void* all = world();
    if (rank != 1) CHECK(ncclReduce(NULL, NULL, 8, FLOAT32, 0, 2, all, stream));
    if (rank == 1) CHECK(ncclReduceConfig(NULL, NULL, 8, FLOAT32, 0, 2 - strays, all, stream, "configuration"));  // has a configuration
}

static void simulated(void) {
    void* all = world();
    if (rank == 1) {
        CHECK(ncclGroupStart());
        REDUCE(all, 99);
        CHECK(ncclGroupSimulateEnd(NULL));
    }
    REDUCE(all, 8 + strays);  // follows an estimate
}

// The refused call would have been the last of a block.
static void refused(void) {
    void* quick = join(SIZE, (Id){"#quick"});
    for (int i = 0; i < 2047; i++) REDUCE(quick, 8);
    if (rank == 1) EXPECT(ncclAllReduce(NULL, NULL, 8, NO_TYPE, 0, quick, stream) == INVALID_ARGUMENT);
    REDUCE(quick, 8);
    REDUCE(quick, 9 + strays);  // follows a refusal
}

static void broadcasts(void) {
    void* all = world();
    // Whole blocks are compared by their digests.
    void* quick = join(SIZE, (Id){"#quick"});
    for (int i = 0; i < 3000; i++) CHECK(ncclBroadcast(NULL, NULL, rank ? 4 : 1, rank ? UINT8 : FLOAT32, 0, quick, stream));
    CHECK(ncclBroadcast(NULL, NULL, rank ? 1024 - strays : 256, rank ? UINT8 : FLOAT32, 0, all, stream));  // broadcasts
}

// One thread drives three GPUs, and reduces on the communicators that it has made from the first.
static void drive_children(int shrinks) {
    void *parents[4], *children[3], *streams[3];
    CHECK(ncclCommInitAll(parents, SIZE + shrinks, NULL) || ncclGroupStart());
    for (int i = 0; i < SIZE; i++) {
        CHECK(cuStreamCreate(streams + i, NON_BLOCKING));
        CHECK(shrinks ? ncclCommShrink(parents[i], (int[]){3}, 1, children + i, NULL, 0)
                      : ncclCommSplit(parents[i], 0, i, children + i, NULL));
    }
    CHECK(ncclGroupEnd() || ncclGroupStart());
    for (int i = 0; i < SIZE; i++) {
        CHECK(ncclAllReduce(NULL, NULL, 8 + (is_faulty && i == 1), FLOAT32, 0, children[i], streams[i]));  // drives a child
    }
    CHECK(ncclGroupEnd() || cuCtxSynchronize());
}

static void grouped_splits(void) { drive_children(0); }
static void grouped_shrinks(void) { drive_children(1); }

static void grows(void) {
    void *grown, *old = rank < SIZE ? world() : NULL;
    Id* id = rank % SIZE ? NULL : &(Id){"for the new rank"};
    CHECK(ncclCommGrow(old, SIZE + 1, id, old ? -1 : rank, &grown, NULL));
    REDUCE(grown, 8 + strays);  // reduces after growing
}

// Rank 1 never enters the collective that the others give up.
static void revokes(void) {
    void *all = world(), *again;
    if (rank != 1) REDUCE(all, 99);
    CHECK(ncclCommRevoke(all, 0) || cuStreamSynchronize(stream) || ncclCommSplit(all, 0, rank, &again, NULL));
    REDUCE(again, 8 + strays);  // reduces after revoking
}

// The stand-in meets in the file that the id names, so each communicator gets a folder.
static void* join_fixed(int size, const char* folder) {
    CHECK(chdir(folder));
    void* communicator = join(size, (Id){"fixed"});
    CHECK(chdir(".."));
    return communicator;
}

// Rank 0 is in two pairs, and its partners have each made only one.
static void fixed_id(void) {
    int own = rank;
    setenv("NCCL_COMM_ID", "fixed", 1);
    rank = !!own;
    if (own != 1) REDUCE(join_fixed(2, "a"), 1);
    if (own != 2) REDUCE(join_fixed(2, "b"), 2);
    rank = own;
    REDUCE(join_fixed(SIZE, "c"), 3);
    REDUCE(join_fixed(SIZE, "d"), 4 + strays);  // reduces under a fixed id
}

// There are more than watch keeps, and only the last are used.
static void churn(int first_used) {
    for (int i = 0; i < 4200; i++) {
        Id id = {0};
        sprintf(id.path, "#%d", i);
        void* communicator = join(SIZE, id);
        if (i >= first_used) REDUCE(communicator, 8 + (strays && i == 4150));  // reduces on one of many
        CHECK(ncclCommDestroy(communicator));
    }
}

static void churns(void) { churn(4000); }
static void churns_used(void) { churn(0); }

static void await_ready(void* communicator) {
    for (int state = IN_PROGRESS; state; usleep(1000)) CHECK(ncclCommGetAsyncError(communicator, &state));
}

static void non_blocking(void) {
    void* all;
    hold_if_faulty();
    EXPECT(ncclCommInitRankConfig(&all, SIZE, (Id){"world"}, rank, NULL) == IN_PROGRESS);  // starts without blocking
    await_ready(all);
    EXPECT(ncclAllReduce(NULL, NULL, 8, FLOAT32, 0, all, stream) == IN_PROGRESS);
    await_ready(all);
}

static void reduces(void) {
    void* all = world();
    hold_if_faulty();
    REDUCE(all, 8);  // reduces
}

static void window(void) {
    void *all = world(), *handle;
    hold_if_faulty();
    CHECK(ncclCommWindowRegister(all, cell, 4096, &handle, 0));  // registers a window
}

// Were rank 1's counts trusted, its second collective would be taken for its first.
static void unknown_collective(int is_grouped) {
    void* all = world();
    if (is_grouped) CHECK(ncclGroupStart());
    if (rank == 1) CHECK(ncclBlueReduce(all, stream));
    if (rank != 1) REDUCE(all, 8);
    if (is_grouped) CHECK(ncclGroupEnd());
    REDUCE(all, 9);
}

static void unknown(void) { unknown_collective(0); }
static void unknown_in_group(void) { unknown_collective(1); }

// The ranks are threads of one process, and the first collective may be the one that is missed.
static void *gpus[SIZE], *context;
static int first_steps;

static void* drive_gpu(void* index) {
    void *own, *communicator = gpus[(long)index];
    CHECK(cuCtxSetCurrent(context) || cuStreamCreate(&own, NON_BLOCKING));
    for (int step = 0; step <= first_steps; step++) {
        if (is_faulty && (long)index == 1 && step == first_steps) pause();  // holds its thread
        CHECK(ncclAllReduce(NULL, NULL, 8, FLOAT32, 0, communicator, own));
        CHECK(cuStreamSynchronize(own));
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[SIZE];
    CHECK(cuCtxGetCurrent(&context) || ncclCommInitAll(gpus, SIZE, NULL));
    for (long i = 0; i < SIZE; i++) CHECK(pthread_create(all + i, NULL, drive_gpu, (void*)i));
    for (int i = 0; i < SIZE; i++) CHECK(pthread_join(all[i], NULL));
}

static void threads_later(void) { first_steps = 2, threads(); }

// One task of two, each with two GPUs. The second never enters for its first GPU if it is faulty.
static void task(void) {
    void *own[2], *streams[2];
    int first = 2 * atoi(getenv("SLURM_PROCID"));
    for (int i = 0; i < 2; i++) {
        CHECK(cuStreamCreate(streams + i, NON_BLOCKING));
        EXPECT(ncclCommInitRankConfig(own + i, 4, (Id){"tasks"}, first + i, "blocking") == 0);
    }
    CHECK(ncclGroupStart());
    for (int i = is_faulty && first; i < 2; i++) CHECK(ncclAllReduce(NULL, NULL, 8, FLOAT32, 0, own[i], streams[i]));
    CHECK(ncclGroupEnd() || cuCtxSynchronize());
}

static int play(int count, char** words) {
    SCENE(configured);
    SCENE(simulated);
    SCENE(refused);
    SCENE(broadcasts);
    SCENE(grouped_splits);
    SCENE(grouped_shrinks);
    SCENE(grows);
    SCENE(revokes);
    SCENE(fixed_id);
    SCENE(churns);
    SCENE(churns_used);
    SCENE(non_blocking);
    SCENE(reduces);
    SCENE(threads);
    SCENE(threads_later);
    SCENE(task);
    SCENE(window);
    SCENE(unknown);
    SCENE(unknown_in_group);
    return 2;
}

int main(int count, char** words) {
    int is_alone = strstr(words[1], "grouped_") || strstr(words[1], "threads") || !strcmp(words[1], "task");
    int processes = is_alone ? 1 : SIZE + !strcmp(words[1], "grows"), status, worst = 0;
    is_faulty = count > 2;
    CHECK(system("mkdir -p a b c d"));
    for (rank = 0; rank < processes; rank++) {
        if (fork()) continue;
        if (processes > 1 && !getenv("SLURM_PROCID")) setenv("RANK", (char[]){'0' + rank, 0}, 1);
        strays = is_faulty && rank == 1;
        start();
        return play(count, words) || cuStreamSynchronize(stream);
    }
    while (wait(&status) > 0) worst |= status != 0;
    return worst;
}
