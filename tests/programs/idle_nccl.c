// A stand-in for NCCL that moves nothing. Each communicator is rank 1 of 4.
int ncclCommCount(void* communicator, int* size) { return *size = 4, 0; }
int ncclCommUserRank(void* communicator, int* rank) { return *rank = 1, 0; }
int ncclAllGather() { return 0; }
int ncclBroadcast() { return 0; }
