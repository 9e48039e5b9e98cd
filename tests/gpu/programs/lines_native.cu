// Waits in main, and again in a destructor that runs after CUDA has shut down.
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>

__global__ void count(int* cell) { ++*cell; }

struct Cache {
    cudaEvent_t event;
    ~Cache() {
        int by_runtime = cudaEventSynchronize(event);  // late in the runtime
        int by_driver = cuEventSynchronize(event);     // late in the driver
        printf("%d %d\n", by_runtime, by_driver);
    }
};

int main() {
    static Cache cache;
    int *cell, value;
    cudaMalloc(&cell, sizeof value);
    cudaEventCreate(&cache.event);
    for (int i = 0; i < 25; i++) {
        count<<<1, 1>>>(cell);
        cudaMemcpy(&value, cell, sizeof value, cudaMemcpyDeviceToHost);  // copy
        cudaDeviceSynchronize();                                         // explicit
    }
}
