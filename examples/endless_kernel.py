"""One of three kernels does not end, and the program waits for an event on another stream.

gpu-streamdiag watch --hang-timeout 2 --kill-on-hang -- python3 endless_kernel.py
"""

from driver import NON_BLOCKING, Gpu, check, cuda, make

gpu = Gpu()
results = make("cuStreamCreate", NON_BLOCKING)
scored, copied = make("cuEventCreate", 0), make("cuEventCreate", 0)


def score() -> None:
    cuda.cuLaunchKernel(*gpu.launch(seconds=0))
    cuda.cuLaunchKernel(*gpu.launch(seconds=20))  # the culprit
    cuda.cuLaunchKernel(*gpu.launch(seconds=0))
    check(cuda.cuEventRecord(scored, gpu.stream))


def collect() -> None:
    check(cuda.cuStreamWaitEvent(results, scored, 0))
    check(cuda.cuEventRecord(copied, results))
    check(cuda.cuEventSynchronize(copied))  # the victim


score()
collect()
