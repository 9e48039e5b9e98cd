// A driver call that fails below frames of every shape.

#include <alloca.h>
#include <string.h>

#include "driver.h"

#define FRAME __attribute__((noinline, noclone)) static void

// Using memory after a call keeps the frame, and keeps the call from becoming a jump.
#define KEEP(memory) __asm__ volatile("" : : "r"(memory) : "memory")

FRAME large(void) {
    char buffer[200000];
    cuMemFreeHost(buffer);  // frees
    KEEP(buffer);
}

FRAME aligned(void) {
    _Alignas(128) char buffer[128];
    large();  // aligned
    KEEP(buffer);
}

FRAME growing(int size) {
    char* buffer = alloca(size);
    aligned();  // grows
    KEEP(buffer);
}

static int compare(const void* one, const void* other) {
    growing(100 + *(const char*)one);  // compares
    return memcmp(one, other, 1);
}

int main(void) {
    void* context;
    char letters[] = "ba";
    EXPECT(cuInit(0) == 0 && cuDevicePrimaryCtxRetain(&context, 0) == 0);
    EXPECT(cuCtxSetCurrent(context) == 0);
    qsort(letters, 2, 1, compare);  // sorts
    KEEP(letters);
}
