// A stand-in for libcuda.so.1 whose cuInit fails. The file "codes" has a code for each attempt, and
// the last one repeats. 0 blocks for ever. Each attempt adds a byte to the file "attempts".
#include <stdio.h>
#include <unistd.h>

int cuDriverGetVersion(int *version) {
    *version = 13000;
    return 0;
}

int cuInit(unsigned flags) {
    FILE *attempts = fopen("attempts", "a"), *codes = fopen("codes", "r");
    int code = 0;
    fputc('.', attempts);
    for (long left = ftell(attempts); left > 0 && fscanf(codes, "%d", &code) == 1; left--) {}
    fclose(attempts);
    while (code == 0) pause();
    return code;
}
