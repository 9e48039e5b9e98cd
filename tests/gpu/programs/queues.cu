// Runs the case that its first argument names. With a second argument, a kernel in it spins for 12 s.

#include <cuda.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <thread>

constexpr unsigned long long MILLISECOND = 1'000'000;

__device__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void spin(unsigned long long time) {
    cudaGridDependencySynchronize();
    for (auto start = now(); now() - start < time;) {}
}

__global__ void lead(volatile int* flag) {
    cudaTriggerProgrammaticLaunchCompletion();
    for (auto start = now(); !*flag && now() - start < 1000 * MILLISECOND;) {}
    printf(*flag ? "overlapped\n" : "took turns\n");
}

__global__ void follow(volatile int* flag) { *flag = 1; }

cudaStream_t stream;
unsigned long long odd_one = 0;
cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
cudaLaunchConfig_t dependent = {1, 1, 0, 0, &overlap, 1};

void copies() {
    void *host, *device;
    size_t bytes = 512 << 20;
    cudaMallocHost(&host, bytes), cudaMalloc(&device, bytes);
    spin<<<1, 1, 0, stream>>>(odd_one);  // comes before the copies
    for (int i = 0; i < 500; i++) cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream);
}

void dependents() {
    for (int i = 0; i < 10; i++) cudaLaunchKernelEx(&dependent, spin, 20 * MILLISECOND);
    cudaLaunchKernelEx(&dependent, spin, odd_one);  // is among the dependent launches
    for (int i = 0; i < 200; i++) cudaLaunchKernelEx(&dependent, spin, 20 * MILLISECOND);
}

void pair() {
    int* flag;
    cudaFuncAttributes loads;
    cudaFuncGetAttributes(&loads, follow);
    cudaMalloc(&flag, 4), cudaMemsetAsync(flag, 0, 4, stream);
    cudaLaunchKernelEx(&dependent, lead, flag);
    cudaLaunchKernelEx(&dependent, follow, flag);
}

// Prints whether a kernel can run beside a copy that another kernel holds up.
void beside_a_copy() {
    void *host, *device;
    cudaStream_t other;
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaMallocHost(&host, 8 << 20), cudaMalloc(&device, 8 << 20);
    spin<<<1, 1, 0, stream>>>(1000 * MILLISECOND);
    for (int i = 0; i < 5; i++) cudaMemcpyAsync(host, device, 8 << 20, cudaMemcpyDeviceToHost, stream);
    spin<<<1, 1, 0, other>>>(0);
    cudaStreamSynchronize(other);
    puts(cudaStreamQuery(stream) == cudaErrorNotReady ? "went ahead" : "was held up");
}

// Prints how many launches 128 streams take behind a closed gate.
void many_streams() {
    volatile int* gate;
    cudaStream_t streams[128];
    cudaEvent_t opened;
    std::atomic<int> count{0};
    cudaMallocHost(&gate, 4), *gate = 0;
    for (auto& each : streams) cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&opened, cudaEventDisableTiming);
    cuStreamWaitValue32(stream, (CUdeviceptr)gate, 1, 0), cudaEventRecord(opened, stream);
    for (auto each : streams) cudaStreamWaitEvent(each, opened);
    std::thread launcher([&] {
        for (; count < 1500; count++) spin<<<1, 1, 0, streams[count % 128]>>>(0);
    });
    sleep(1);
    printf("%d\n", count.load());
    *gate = 1;
    launcher.join();
}

void reset() {
    spin<<<1, 1, 0, stream>>>(0);
    cudaStreamSynchronize(stream);
    exit(cudaDeviceReset());
}

void ends() { spin<<<1, 1, 0, stream>>>(0); }

int main(int count, char** words) {
    odd_one = count > 2 ? 12'000 * MILLISECOND : 0;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    overlap.val.programmaticStreamSerializationAllowed = 1, dependent.stream = stream;
    spin<<<1, 1, 0, stream>>>(0);
    cudaStreamSynchronize(stream);
#define CASE(name) if (!strcmp(words[1], #name)) name();
    CASE(copies) CASE(dependents) CASE(pair) CASE(beside_a_copy) CASE(many_streams) CASE(reset) CASE(ends)
    return cudaDeviceSynchronize();
}
