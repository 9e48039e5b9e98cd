// dump_scenes fault|assert|graph. A comment marks each line that a test expects.

#include <cassert>
#include <cstring>

__device__ unsigned long long clock_ns() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
    return ns;
}

__global__ void idle(unsigned long long ns) {
    for (const auto began = clock_ns(); clock_ns() - began < ns;) {}  // loops
}

__global__ void fill(int* cells) {
    cells[threadIdx.x] = 1;  // stores
}

__global__ void insist(int limit) {
    assert(threadIdx.x < limit);  // asserts
}

int main(int, char** arguments) {
    int* cells;
    cudaStream_t one, other;
    cudaMalloc(&cells, 256);
    cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    // A kernel's first launch would wait for the others.
    idle<<<1, 1>>>(0), fill<<<1, 64>>>(cells), insist<<<1, 1>>>(1);
    cudaDeviceSynchronize();

    if (!strcmp(arguments[1], "graph")) {
        cudaGraph_t graph;
        cudaGraphExec_t runnable;
        cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
        fill<<<1, 64, 0, one>>>(cells);
        idle<<<8, 1, 0, one>>>(15000000000);  // captured
        fill<<<1, 64, 0, one>>>(cells);
        cudaStreamEndCapture(one, &graph);
        cudaGraphInstantiateWithFlags(&runnable, graph, 0);
        cudaGraphLaunch(runnable, one);
    } else if (!strcmp(arguments[1], "fault")) {
        idle<<<2, 32, 0, other>>>(3000000000);
        fill<<<4, 64, 0, one>>>((int*)16);  // faults
    } else {
        insist<<<1, 32, 0, one>>>(31);  // fails
    }
    return cudaDeviceSynchronize() != cudaSuccess;
}
