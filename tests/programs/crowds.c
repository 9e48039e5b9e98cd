// More calls, threads and processes than watch keeps one by one.

#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>

#include "scene.h"

enum { CROWD = 600 };

static sem_t arrived;
static int queries;

static void burst(void) {
    void* memory;
    start();
    // The supervisor falls behind, as it can on a busy host.
    kill(getppid(), SIGSTOP);
    for (int i = 0; i < 40000; i++) {
        CHECK(cuMemAlloc_v2(&memory, 64));
        CHECK(cuMemFree_v2(memory));
    }
    cuMemFree_v2(memory);  // frees again
    kill(getppid(), SIGCONT);
}

static void* idle(void* unused) {
    CHECK(cuCtxSetCurrent(context));
    for (int i = 0; i < queries; i++) CHECK(cuStreamQuery(stream));
    sem_post(&arrived);
    for (;;) pause();
}

static void gather(void) {
    start();
    sem_init(&arrived, 0, 0);
    for (int i = 0; i < CROWD; i++) spawn(idle);
    for (int i = 0; i < CROWD; i++) sem_wait(&arrived);
}

static void* hang(void* unused) {
    CHECK(cuCtxSetCurrent(context));
    LAUNCH(stamp, stream, FOREVER_MS);  // never ends
    cuMemFree_v2(cell);                 // hangs
    return NULL;
}

static void last_thread_hangs(void) {
    gather();
    pthread_join(spawn(hang), NULL);
}

static void busy_threads(void) {
    queries = 64;
    gather();
}

static void children(void) {
    for (int i = 0; i < CROWD; i++) {
        // The record has room for 512 processes at once, so the supervisor gets time to catch up.
        if (i == CROWD / 2) await_release();
        if (fork() == 0) {
            start();
            if (i == 0) cuMemFreeHost(&queries);  // fails in the first child
            _exit(0);
        }
        if (i >= 8) wait(NULL);
    }
    while (wait(NULL) > 0) {}
}

int main(int count, char** words) {
    SCENE(burst);
    SCENE(last_thread_hangs);
    SCENE(busy_threads);
    SCENE(children);
    return 2;
}
