// Host functions that do not return.

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "scene.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int wake;

static void take_lock(void* unused) {
    pthread_mutex_lock(&lock);  // takes the lock
}

static void old_event(void) {
    void *event, *other;
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuStreamCreate(&other, NON_BLOCKING));
    pthread_mutex_lock(&lock);
    CHECK(cuLaunchHostFunc(stream, take_lock, NULL));
    CHECK(cuEventRecord(event, stream));
    // More than a stream's log holds, let alone a thread's recent calls.
    for (int i = 0; i < 3000; i++) LAUNCH(stamp, other, 0);
    cuEventSynchronize(event);  // waits for the event
}

static void legacy_stream(void) {
    CHECK(cuStreamCreate(&stream, BLOCKING));
    pthread_mutex_lock(&lock);
    CHECK(cuLaunchHostFunc(stream, take_lock, NULL));
    cuStreamSynchronize(NULL);  // waits for the legacy stream
}

// The kernel never restarts this call, so stopping the thread would make it fail with EINTR.
static void await_wake(void* unused) {
    struct epoll_event event = {.events = EPOLLIN};
    int poll = epoll_create1(0);
    CHECK(epoll_ctl(poll, EPOLL_CTL_ADD, wake, &event));
    EXPECT(epoll_wait(poll, &event, 1, -1) == 1);
}

static void* wake_on_release(void* unused) {
    await_release();
    CHECK(eventfd_write(wake, 1));
    return NULL;
}

static void in_epoll(void) {
    wake = eventfd(0, 0);
    spawn(wake_on_release);
    CHECK(cuLaunchHostFunc(stream, await_wake, NULL));
    CHECK(cuStreamSynchronize(stream));
}

int main(int count, char** words) {
    start();
    SCENE(old_event);
    SCENE(legacy_stream);
    SCENE(in_epoll);
    return 2;
}
