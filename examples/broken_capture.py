"""One thread synchronizes its own stream, and breaks the capture of another.

gpu-streamdiag watch -- python3 broken_capture.py
"""

import threading
from ctypes import byref, c_void_p

from driver import NON_BLOCKING, Gpu, check, cuda, make

GLOBAL_MODE = 0


def load_batch() -> None:
    gpu.enter()
    cuda.cuStreamSynchronize(copy_stream)  # the culprit


gpu = Gpu()
copy_stream = make("cuStreamCreate", NON_BLOCKING)
loader = threading.Thread(target=load_batch, name="loader")

check(cuda.cuStreamBeginCapture_v2(gpu.stream, GLOBAL_MODE))
gpu.work(seconds=0)
loader.start()
loader.join()
check(cuda.cuStreamEndCapture(gpu.stream, byref(c_void_p())))
