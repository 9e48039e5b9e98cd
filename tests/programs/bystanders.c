// Threads that a careless look would disturb, or would show only in part. It runs until there is a
// file named `release`, and fails if any call has returned what it would not have returned alone.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

#define FRAME __attribute__((noinline)) static void

static atomic_int is_released;
// The first becomes readable at the release.
static int gate[2], stream[2];
static int gate_poll;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FRAME in_epoll(void) {
    struct epoll_event event;
    EXPECT(epoll_wait(gate_poll, &event, 1, 600000) == 1);  // in epoll_wait
}

FRAME in_read(void) {
    char large[100000];
    EXPECT(read(gate[0], large, sizeof large) == 0);  // in read
}

FRAME in_recv(void) {
    _Alignas(64) char aligned[64];
    EXPECT(recv(gate[0], aligned, sizeof aligned, 0) == 0);  // in recv
}

FRAME in_mutex(void) {
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    pthread_mutex_lock(&lock);  // in a mutex
    getrusage(RUSAGE_THREAD, &after);
    // A stop would have counted as two more sleeps.
    EXPECT(after.ru_nvcsw - before.ru_nvcsw <= 2);
}

FRAME on_the_clock(void) {
    struct timespec now;
    while (!is_released) clock_gettime(CLOCK_MONOTONIC, &now);  // spins
}

FRAME in_timed_calls(void) {
    struct epoll_event event;
    while (!is_released) {
        for (volatile int step = 0; step < 1000000; step++) continue;
        EXPECT(epoll_wait(gate_poll, &event, 1, 3) >= 0);
    }
}

FRAME in_large_writes(void) {
    static char block[1 << 22];
    while (!is_released) EXPECT(write(stream[1], block, sizeof block) == sizeof block);
    close(stream[1]);
}

FRAME in_slow_reads(void) {
    static char block[1 << 16];
    while (read(stream[0], block, sizeof block) > 0) EXPECT(usleep(500) == 0);
}

static void* run(void* body) {
    ((void (*)(void))body)();  // runs a thread
    return body;
}

int main(void) {
    void* bodies[] = {in_epoll,     in_read,        in_recv,         in_mutex,
                      on_the_clock, in_timed_calls, in_large_writes, in_slow_reads};
    enum { COUNT = sizeof bodies / sizeof *bodies };
    pthread_t threads[COUNT];
    struct epoll_event readable = {.events = EPOLLIN};

    EXPECT(cuInit(0) == 0);
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, gate) == 0 && pipe(stream) == 0);
    gate_poll = epoll_create1(0);
    EXPECT(epoll_ctl(gate_poll, EPOLL_CTL_ADD, gate[0], &readable) == 0);
    pthread_mutex_lock(&lock);
    for (int i = 0; i < COUNT; i++) EXPECT(pthread_create(&threads[i], NULL, run, bodies[i]) == 0);
    fputs("ready\n", stderr);

    while (access("release", F_OK) != 0) EXPECT(usleep(10000) == 0);
    is_released = 1;
    close(gate[1]);
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < COUNT; i++) pthread_join(threads[i], NULL);
    puts("undisturbed");
}
