// A libnccl.so.2 whose calls do nothing, to time the shim by itself.

typedef struct { char bytes[128]; } Id;

int ncclCommInitRank(void** communicator, int size, Id id, int rank) {
    *communicator = communicator;
    return 0;
}

int ncclAllReduce(void) { return 0; }
