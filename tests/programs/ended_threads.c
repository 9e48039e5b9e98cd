// A thread ends in the middle of a call of NCCL, and the program goes on.

#include <semaphore.h>
#include <sys/syscall.h>

#ifdef LIBRARY
#include <unistd.h>

int ncclAllReduce(sem_t* entered, void* is_cancelled) {
    sem_post(entered);
    if (!is_cancelled) syscall(SYS_exit, 0);
    for (;;) pause();
}
#else
#include "scene.h"

int ncclAllReduce(sem_t*, void*, size_t count, int type, int op, void* communicator, void* stream);

static sem_t entered;
static int is_cancelled;

static void* reduce(void* unused) {
    CHECK(cuCtxSetCurrent(context));
    ncclAllReduce(&entered, is_cancelled ? &entered : NULL, 1, 0, 0, NULL, stream);
    return NULL;
}

static void go_on(void) {
    sem_init(&entered, 0, 0);
    pthread_t thread = spawn(reduce);
    sem_wait(&entered);
    if (is_cancelled) pthread_cancel(thread);
    pthread_join(thread, NULL);
    for (int i = 0; i < 25; i++) {
        LAUNCH(stamp, stream, 100);
        CHECK(cuStreamSynchronize(stream));
    }
}

int main(int count, char** words) {
    start();
    is_cancelled = !strcmp(words[1], "cancelled");
    go_on();
}
#endif
