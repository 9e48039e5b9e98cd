// Reads a count, makes that many rounds of driver calls, prints the nanoseconds for each, repeats.
//
// A round is one cuEventQuery. With the argument `memory` it also allocates, frees and launches a
// host function, which are the calls that the supervisor follows one by one.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef int (*Call)();

static void* driver;

static Call find(const char* name) { return (Call)dlsym(driver, name); }

static void check(int code) {
    if (code != 0) {
        fprintf(stderr, "CUDA error %d\n", code);
        exit(1);
    }
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void nothing(void* unused) { (void)unused; }

int main(int count, char** arguments) {
    (void)arguments;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    void *context, *event, *stream, *memory;
    check(find("cuInit")(0));
    check(find("cuDevicePrimaryCtxRetain")(&context, 0));
    check(find("cuCtxSetCurrent")(context));
    check(find("cuEventCreate")(&event, 0));
    check(find("cuStreamCreate")(&stream, 1));
    const Call query = find("cuEventQuery"), allocate = find("cuMemAllocAsync"),
               release = find("cuMemFreeAsync"), queue = find("cuLaunchHostFunc"),
               synchronize = find("cuStreamSynchronize");

    for (long rounds; scanf("%ld", &rounds) == 1;) {
        const double began = now_ns();
        for (long round = 0; round < rounds; round++) {
            check(query(event));
            if (count > 1) {
                check(allocate(&memory, (size_t)256, stream));
                check(release(memory, stream));
                if (round % 100 == 0) {
                    check(queue(stream, nothing, NULL));
                    check(synchronize(stream));
                }
            }
        }
        printf("%f\n", (now_ns() - began) / rounds);
        fflush(stdout);
    }
}
