"""Four threads make a context for each task, and the driver serves them one at a time.

gpu-streamdiag watch -- python3 context_per_task.py
"""

from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p

from driver import allocate, check, cuda


def task(_number: int) -> None:
    context = c_void_p()
    check(cuda.cuCtxCreate_v2(byref(context), 0, 0))  # the culprit
    check(cuda.cuMemFree_v2(allocate()))
    check(cuda.cuCtxDestroy_v2(context))


check(cuda.cuInit(0))
with ThreadPoolExecutor(max_workers=4) as pool:
    list(pool.map(task, range(12)))
