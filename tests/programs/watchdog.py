"""Three ranks on the stand-in for NCCL, of which rank 1 is late: watchdog.py SCENE

Without RANK it starts all three. Once the test has created the file `release`, a watchdog aborts
the communicator, or in the scene `arrives` rank 1 goes on. A comment marks each line that a test
expects.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from ctypes import byref, c_size_t, c_void_p

scene = sys.argv[1]

if "RANK" not in os.environ:
    command = [sys.executable, *sys.argv]
    ranks = [subprocess.Popen(command, env=os.environ | {"RANK": str(n)}) for n in range(3)]

    def end_all(*_):
        for process in ranks:
            process.terminate()
        os._exit(1)

    signal.signal(signal.SIGTERM, end_all)
    sys.exit(end_all() if ranks[0].wait() else max(process.wait() for process in ranks))

from driver import Gpu, check, cuda  # noqa: E402


class Id(ctypes.Structure):
    _fields_ = [("path", ctypes.c_char * 128)]


def await_release():
    while not os.path.exists("release"):
        time.sleep(0.01)


def upload_checkpoint():
    await_release() if scene == "arrives" else signal.pause()  # uploads


def watchdog():
    await_release()
    nccl.ncclCommAbort(world)


def step():
    check(nccl.ncclAllReduce(None, None, c_size_t(8), 7, 0, world, gpu.stream))
    result = ctypes.create_string_buffer(8)
    check(cuda.cuMemcpyDtoHAsync_v2(result, memory, c_size_t(8), gpu.stream))  # reads the loss


rank, gpu, nccl = int(os.environ["RANK"]), Gpu(), ctypes.CDLL("./libnccl.so.2")
world, memory = c_void_p(), c_void_p()
check(cuda.cuMemAlloc_v2(byref(memory), c_size_t(8)))
check(nccl.ncclCommInitRank(byref(world), 3, Id(b"world"), rank))
step()
if rank == 1:
    upload_checkpoint()
elif scene == "aborts":
    threading.Thread(target=watchdog, daemon=True).start()
step()
if scene == "aborts":
    os.abort()
