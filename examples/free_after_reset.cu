// A static object frees its pinned memory after cudaDeviceReset, and a clean run aborts at exit.
//
//     nvcc -g -o free_after_reset free_after_reset.cu
//     gpu-streamdiag watch -- ./free_after_reset

#include <cstdio>
#include <cstdlib>

struct PinnedBuffer {
    void* memory = nullptr;

    PinnedBuffer() { cudaMallocHost(&memory, 1 << 20); }

    ~PinnedBuffer() {
        const cudaError_t error = cudaFreeHost(memory);  // the culprit
        if (error != cudaSuccess) {
            std::fprintf(stderr, "cudaFreeHost: %s\n", cudaGetErrorString(error));
            std::abort();
        }
    }
};

int main() {
    static PinnedBuffer staging;
    std::puts("all events processed");
    cudaDeviceReset();  // the reset
}
