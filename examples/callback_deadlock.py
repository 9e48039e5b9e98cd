"""A free waits for a callback, which needs the interpreter lock that the free's thread holds.

It never ends, and Ctrl-C does nothing:

    gpu-streamdiag watch --hang-timeout 2 --kill-on-hang -- python3 callback_deadlock.py
"""

import ctypes

from driver import Gpu, HostFunction, allocate, check, cuda

# Calls through this keep the interpreter lock, as a careless extension module does.
extension = ctypes.PyDLL("libcuda.so.1")

gpu = Gpu()
buffer = allocate()
on_done = HostFunction(lambda _: print("the kernel has finished"))

gpu.work(seconds=1)
check(cuda.cuLaunchHostFunc(gpu.stream, on_done, None))
extension.cuMemFree_v2(buffer)  # the culprit
