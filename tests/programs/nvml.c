// A stand-in for libnvidia-ml.so.1. Each value comes from the variable NVML_<name>.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
typedef unsigned long long u64;
struct memory { unsigned version; u64 total, reserved, free, used; };
struct process { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; };

static u64 number(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 0) : 0;
}

// A list is written as "pid:GiB pid:GiB".
static int list(const char *name, unsigned *count, struct process *out) {
    const char *text = getenv(name) ?: "";
    unsigned room = *count, pid, gib;
    int length;
    for (*count = 0; sscanf(text, "%u:%u%n", &pid, &gib, &length) == 2; text += length, ++*count)
        if (*count < room) out[*count] = (struct process){pid, (u64)gib << 30, -1, -1};
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlInit_v2(void) {
    while (number("NVML_HANGS")) pause();
    return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetHandleByUUID(const char *uuid, const void **device) {
    *device = "the device";
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, struct memory *memory) {
    u64 used = number("NVML_USED_GIB") << 30, usable = 80ull << 30, reserved = 1 << 29;
    *memory = (struct memory){memory->version, usable + reserved, reserved, usable - used, used};
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *out) {
    return list("NVML_COMPUTE", count, out);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *device, unsigned *count, struct process *out) {
    return list("NVML_GRAPHICS", count, out);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(void *device, unsigned *count, struct process *out) {
    return list("NVML_MPS", count, out);
}

int nvmlDeviceGetTotalEccErrors(void *device, int is_uncorrected, int is_lifetime, u64 *count) {
    *count = is_uncorrected && !is_lifetime ? number("NVML_ECC") : 99;
    return SUCCESS;
}

int nvmlDeviceGetRemappedRows(void *device, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = 2;
    *pending = number("NVML_PENDING");
    *failed = number("NVML_FAILED");
    return getenv("NVML_RETIRING") ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetRetiredPagesPendingStatus(void *device, unsigned *pending) {
    *pending = number("NVML_RETIRING");
    return SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, u64 *reasons) {
    static int calls;
    *reasons = number("NVML_THROTTLE") | (calls++ ? 0 : number("NVML_THROTTLE_ONCE"));
    return SUCCESS;
}
