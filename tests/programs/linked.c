// Is linked to the driver. With an argument, it frees after a reset and aborts.

#include "driver.h"

static void start(void) {
    void* context;
    EXPECT(cuDevicePrimaryCtxRetain(&context, 0) == 0 && cuCtxSetCurrent(context) == 0);
}

int main(int count, char** arguments) {
    (void)arguments;
    void* memory;
    EXPECT(cuInit(0) == 0);
    start();
    EXPECT(cuMemAllocHost_v2(&memory, 64) == 0 && cuStreamSynchronize_ptsz(NULL) == 0);
    if (count > 1) {
        EXPECT(cuDevicePrimaryCtxReset_v2(0) == 0);
        start();
    }
    if (cuMemFreeHost(memory) != 0) abort();  // frees
    return 0;
}
