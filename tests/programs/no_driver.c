// Looks for a driver in every way short of loading one, and must find none.

#define _GNU_SOURCE
#include <dlfcn.h>

#include "driver.h"

#pragma weak cuInit

int main(void) {
    EXPECT(cuInit == NULL);
    void* handles[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW)};
    for (int index = 0; index < 3; index++) {
        EXPECT(dlsym(handles[index], "cuInit") == NULL && dlerror() != NULL);
        EXPECT(dlsym(handles[index], "puts") != NULL && dlerror() == NULL);
    }
    return 0;
}
