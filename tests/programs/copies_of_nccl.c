// With COPY, a stand-in for NCCL that answers with its number. With PLUGIN, a library that is linked
// to one. With neither, a program that opens two plugins and prints what each is answered.

#include <dlfcn.h>
#include <stdio.h>

int ncclGroupEnd(void);

#if defined(COPY)
int ncclGroupEnd(void) { return COPY; }
#elif defined(PLUGIN)
// When optimized, this leaves no frame behind by which its call could be placed.
int answer(void) { return ncclGroupEnd(); }
#else
int main(void) {
    int (*first)(void) = dlsym(dlopen("./plugin1.so", RTLD_NOW), "answer");
    int (*second)(void) = dlsym(dlopen("./plugin2.so", RTLD_LAZY), "answer");
    for (int i = 0; i < 2; i++) printf("%d", first()), printf("%d", second());
}
#endif
