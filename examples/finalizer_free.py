"""The garbage collector frees a buffer during a long kernel, and two threads stall.

gpu-streamdiag watch -- python3 finalizer_free.py
"""

import gc
import threading
import time

from driver import NON_BLOCKING, Gpu, allocate, cuda, make


class Buffer:
    def __init__(self) -> None:
        self.pointer = allocate()
        self.cycle = self

    def __del__(self) -> None:
        freeing.set()
        cuda.cuMemFree_v2(self.pointer)  # the culprit


def serve() -> None:
    gpu.enter()
    stream = make("cuStreamCreate", NON_BLOCKING)
    ready.set()
    freeing.wait()
    time.sleep(0.5)
    gpu.work(seconds=0, stream=stream)  # the victim


gpu = Gpu()
ready, freeing = threading.Event(), threading.Event()
server = threading.Thread(target=serve, name="server")
server.start()
ready.wait()

gc.disable()
Buffer()
gpu.work(seconds=2)
gc.collect()
server.join()
