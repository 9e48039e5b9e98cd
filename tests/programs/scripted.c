// Makes calls to scripted_driver.c. Each argument is CALL=RESULT.

#include <dlfcn.h>
#include <string.h>

#include "driver.h"

int main(int count, char** words) {
    static char object[256];
    void* driver = dlopen("./libcuda.so.1", RTLD_NOW);
    EXPECT(driver);
    int* next_result = dlsym(driver, "next_result");
    for (int i = 1; i < count; i++) {
        int (*call)() = dlsym(driver, strsep(&words[i], "="));
        EXPECT(call);
        *next_result = atoi(words[i]);
        call(object, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L);  // calls
    }
}
