"""One stream copies a result that a kernel on another stream may not have written yet.

gpu-streamdiag races -- python3 missing_wait.py [fixed]
"""

import sys
from ctypes import c_size_t

from driver import NON_BLOCKING, Gpu, allocate, check, cuda, make

gpu = Gpu()
copies, saved = make("cuStreamCreate", NON_BLOCKING), allocate()
computed = make("cuEventCreate", 0)


def compute() -> None:
    check(cuda.cuLaunchKernel(*gpu.launch(seconds=0.001)))  # writes
    # The event is recorded on the default stream, where nothing runs.
    check(cuda.cuEventRecord(computed, gpu.stream if "fixed" in sys.argv else None))


def save() -> None:
    check(cuda.cuStreamWaitEvent(copies, computed, 0))  # waits
    check(cuda.cuMemcpyDtoDAsync_v2(saved, gpu.cell, c_size_t(24), copies))  # reads


for _ in range(20):
    compute()
    save()
    check(cuda.cuCtxSynchronize())
