// A driver whose synchronize spins on the clock, an NCCL whose proxy spins too, and a program of both.

#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#if defined DRIVER
int cuStreamSynchronize(void* stream) {
    for (struct timespec now;;) clock_gettime(CLOCK_MONOTONIC, &now);
}
#elif defined NCCL
void* proxy(void* unused) {
    for (;;) {}
}
#else
int cuStreamSynchronize(void* stream);
void* proxy(void* unused);

int main(int count, char** words) {
    pthread_t thread;
    pthread_create(&thread, NULL, proxy, NULL);
    fputs("started\n", stderr);
    return count > 1 ? pause() : cuStreamSynchronize(NULL);  // waits
}
#endif
