// One hidden sync, or two if MORE is set. Its argument says how it ends.

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#ifdef PYTHON_VERSION
// It passes for an interpreter of that release.
const char* Py_GetVersion(void) { return PYTHON_VERSION; }
#endif

void step(void) {
    void *context, *memory;
    EXPECT(cuInit(0) == 0 && cuDevicePrimaryCtxRetain(&context, 0) == 0);
    EXPECT(cuCtxSetCurrent(context) == 0 && cuMemAllocHost_v2(&memory, 8) == 0);
    cuMemFreeHost(memory);
    if (getenv("MORE")) cuMemFreeHost(memory);  // frees twice
}

int main(int count, char** arguments) {
    const char* ending = count > 1 ? arguments[1] : "";
    if (strcmp(ending, "unload") == 0) {
        void* library = dlopen("./copy", RTLD_NOW);
        EXPECT(library);
        ((void (*)(void))dlsym(library, "step"))();
        dlclose(library);
        return unlink("copy");
    }
    step();
    if (strcmp(ending, "_exit") == 0) _exit(0);
}
