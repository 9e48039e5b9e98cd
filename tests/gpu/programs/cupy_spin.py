"""A kernel spins for 9 s between two harmless ones, and a copy to the host waits for it."""

import cupy

SOURCE = """extern "C" __global__ void converge(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}"""
kernel, values = cupy.RawKernel(SOURCE, "converge"), cupy.arange(32.0)
for cycles in 1, 18_000_000_000:
    values += 1
    kernel((2,), (32,), (cupy.int64(cycles),))  # the culprit
    print((values * 2).sum().get())  # the victim
