// Reads a count, makes that many calls of ncclAllReduce, prints the nanoseconds for each, repeats.

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FLOAT32 7
#define SUM 0

typedef struct { char bytes[128]; } Id;

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxSetCurrent(void* context);
int cuStreamCreate(void** stream, unsigned flags);
int ncclCommInitRank(void** communicator, int size, Id id, int rank);
int ncclAllReduce(void* in, void* out, size_t count, int type, int reduction, void* communicator,
                  void* stream);

static void check(int code) {
    if (code != 0) {
        fprintf(stderr, "error %d\n", code);
        exit(1);
    }
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
    void *context, *stream = NULL, *communicator;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuStreamCreate(&stream, 1));
    check(ncclCommInitRank(&communicator, 2, (Id){"bench"}, 0));

    for (long calls; scanf("%ld", &calls) == 1;) {
        const double began = now_ns();
        for (long call = 0; call < calls; call++) {
            check(ncclAllReduce(NULL, NULL, 1024, FLOAT32, SUM, communicator, stream));
        }
        printf("%f\n", (now_ns() - began) / calls);
        fflush(stdout);
    }
}
