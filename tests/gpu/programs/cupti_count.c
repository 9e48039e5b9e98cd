// Counts driver calls with CUPTI, as a library for CUDA_INJECTION64_PATH.
//
// CUPTI_LIBRARY names libcupti, and `save` writes the counts to the file CUPTI_COUNTS.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { DRIVER_API = 1, ENTER = 0, MOST_CALLS = 4096 };

// The start of CUpti_CallbackData.
struct Callback {
    int site;
    const char* name;
};

static const char* names[MOST_CALLS];
static long counts[MOST_CALLS];

static void count(void* unused, int domain, unsigned call, const struct Callback* callback) {
    (void)unused;
    if (domain == DRIVER_API && callback->site == ENTER && call < MOST_CALLS) {
        names[call] = callback->name;
        __atomic_fetch_add(&counts[call], 1, __ATOMIC_RELAXED);
    }
}

void save(void) {
    FILE* file = fopen(getenv("CUPTI_COUNTS"), "a");
    for (int call = 0; call < MOST_CALLS; call++) {
        if (counts[call] > 0) fprintf(file, "%s %ld\n", names[call], counts[call]);
    }
    fclose(file);
}

int InitializeInjection(void) {
    void *cupti = dlopen(getenv("CUPTI_LIBRARY"), RTLD_NOW), *subscriber;
    int (*subscribe)(void**, void*, void*) = dlsym(cupti, "cuptiSubscribe");
    int (*enable)(unsigned, void*, int) = dlsym(cupti, "cuptiEnableDomain");
    return subscribe(&subscriber, count, NULL) == 0 && enable(1, subscriber, DRIVER_API) == 0;
}
