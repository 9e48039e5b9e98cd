// Launches and checks 30 kernels of the PTX file that its argument names, then prints "done".

#include <stdint.h>

#include "driver.h"

int main(int count, char** arguments) {
    static char ptx[1 << 16];
    FILE* file = count == 2 ? fopen(arguments[1], "r") : NULL;
    EXPECT(file && fread(ptx, 1, sizeof ptx - 1, file) > 0);

    void *context, *module, *kernel, *memory;
    EXPECT(cuInit(0) == 0);
    EXPECT(cuDevicePrimaryCtxRetain(&context, 0) == 0 && cuCtxSetCurrent(context) == 0);
    EXPECT(cuModuleLoadData(&module, ptx) == 0 && cuModuleGetFunction(&kernel, module, "stamp") == 0);
    EXPECT(cuMemAllocHost_v2(&memory, 64) == 0);
    for (uint64_t ticket = 1, work_ns = 5000000; ticket <= 30; ticket++) {
        void* values[] = {&memory, &ticket, &work_ns};
        EXPECT(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, values, NULL) == 0);
        EXPECT(cuCtxSynchronize() == 0 && ((volatile uint64_t*)memory)[2] == ticket);
    }
    puts("done");
}
