// Runs the case that its argument names. Each has a kernel that spins for 6 s.

#include <cuda.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <thread>

constexpr long long LONG = 12'000'000'000;

namespace physics {
template <int SIZE>
__global__ void settle(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
}  // namespace physics

__global__ void tidy() {}

// Its first launch makes the driver enlarge every thread's stack.
__global__ void deep(int index) {
    volatile int cells[2048];
    for (int i = 0; i < 2048; i++) cells[i] = cells[i * index / 2];
}

cudaStream_t first, second;

void chevrons() {
    tidy<<<1, 1, 0, first>>>();
    physics::settle<4><<<4, 128, 0, first>>>(LONG);  // launches
    tidy<<<1, 1, 0, first>>>();
    tidy<<<1, 1, 0, second>>>();
    cudaDeviceSynchronize();
}

void graph() {
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    tidy<<<1, 1, 0, first>>>();
    physics::settle<4><<<1, 1, 0, first>>>(LONG);  // is captured
    cudaStreamEndCapture(first, &captured);
    cudaGraphInstantiate(&ready, captured);
    cudaGraphLaunch(ready, first);  // replays
    cudaStreamSynchronize(first);
}

void flood() {
    int *host, *device;
    cudaMallocHost(&host, 4);
    cudaMalloc(&device, 4);
    physics::settle<4><<<1, 1, 0, first>>>(LONG);  // holds the queue
    std::thread copier([=] {
        usleep(300000);
        cudaMemcpyAsync(device, host, 4, cudaMemcpyHostToDevice, second);
    });
    for (int i = 0; i < 3000; i++) tidy<<<1, 1, 0, first>>>();
    copier.join();
}

void lazy() {
    physics::settle<4><<<1, 1, 0, first>>>(LONG);  // holds the load
    deep<<<1, 1, 0, second>>>(1);
}

void value() {
    volatile unsigned* flag;
    cudaMallocHost(&flag, 4);
    *flag = 0;
    std::thread([=] { sleep(6), *flag = 7; }).detach();
    cuStreamWaitValue32(first, (CUdeviceptr)flag, 7, 0);  // waits for a value
    tidy<<<1, 1, 0, first>>>();
    cudaStreamSynchronize(first);
}

void moving() {
    for (int i = 0; i < 30; i++) physics::settle<4><<<1, 1, 0, first>>>(LONG / 50);
    cudaStreamSynchronize(first);
}

// Prints how many launches a held stream takes, with pauses that earn every mark there is room for.
void room() {
    cudaEvent_t held;
    cudaEventCreateWithFlags(&held, cudaEventDisableTiming);
    physics::settle<4><<<1, 1, 0, first>>>(LONG / 2);
    cudaEventRecord(held, first);
    int count = 0;
    for (; count < 1500 && cudaEventQuery(held) != cudaSuccess; count++) {
        tidy<<<1, 1, 0, first>>>();
        usleep(600);
    }
    printf("%d\n", count);
}

void resets() {
    for (int i = 0; i < 3; i++) {
        for (int k = 0; k < 5; k++) tidy<<<1, 1>>>();
        printf("%d\n", cudaDeviceSynchronize());
        cudaDeviceReset();
    }
    tidy<<<1, 1>>>();
    physics::settle<4><<<1, 1>>>(LONG);  // follows the resets
    cudaDeviceSynchronize();
}

int main(int, char** words) {
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    setvbuf(stdout, nullptr, _IONBF, 0);
    tidy<<<1, 1>>>();
    physics::settle<4><<<1, 1>>>(0);
    cudaDeviceSynchronize();
#define CASE(name) if (!strcmp(words[1], #name)) name();
    CASE(chevrons) CASE(graph) CASE(flood) CASE(lazy) CASE(value) CASE(moving) CASE(room) CASE(resets)
}
