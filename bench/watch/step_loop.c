// Launches as a training step that the host limits does: 1,000 kernels from 100 lines in 20 ms, and a
// wait. Like PyTorch, it has threads that sleep. It prints a line once it has warmed up, and runs until
// it is killed.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

typedef int (*Call)();

enum { ROUNDS = 10, LAUNCH_NS = 20000, WARM_STEPS = 50, SLEEPERS = 32 };

static void* sleeper(void* unused) {
    pause();
    return unused;
}

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

#define LAUNCH                                                  \
    launch(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);    \
    for (long until = now_ns() + LAUNCH_NS; now_ns() < until;) {}
#define TEN(code) code code code code code code code code code code

int main(void) {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    for (int index = 0; index < SLEEPERS; index++) {
        pthread_t thread;
        pthread_create(&thread, NULL, sleeper, NULL);
    }
    void *context, *stream = NULL, *kernel = &kernel;
    ((Call)dlsym(driver, "cuInit"))(0);
    ((Call)dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0);
    ((Call)dlsym(driver, "cuCtxSetCurrent"))(context);
    const Call launch = dlsym(driver, "cuLaunchKernel"), wait = dlsym(driver, "cuStreamSynchronize");
    for (long step = 0;; step++) {
        for (int round = 0; round < ROUNDS; round++) {
            TEN(TEN(LAUNCH))
        }
        wait(stream);
        if (step == WARM_STEPS) {
            puts("warm");
            fflush(stdout);
        }
    }
}
