// Two ranks that are linked to NCCL, and disagree on a count.

#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

typedef struct { char path[128]; } Id;
int ncclCommInitRank(void** communicator, int size, Id id, int rank);
int ncclAllReduce(void*, void*, size_t count, int type, int op, void* communicator, void* stream);

int main(void) {
    int rank = fork() == 0;
    void *context, *communicator;
    EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    EXPECT(!ncclCommInitRank(&communicator, 2, (Id){"world"}, rank));
    EXPECT(!ncclAllReduce(NULL, NULL, 8 + rank, 7, 0, communicator, NULL));  // reduces
    EXPECT(!cuCtxSynchronize());
    wait(NULL);
}
