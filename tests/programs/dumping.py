"""Runs a scene, and plays the driver's part in a GPU dump: it hands in ./core and aborts."""

import ctypes
import os
import resource
import shutil
import sys
import threading
from pathlib import Path

from driver import Gpu, check, cuda, make


def own(variable):
    return os.environ[variable].replace("%p", str(os.getpid()))


def dump():
    assert "skip_abort" not in os.environ["CUDA_COREDUMP_GENERATION_FLAGS"]
    assert os.environ["CUDA_ENABLE_LIGHTWEIGHT_COREDUMP"] == "1"
    shutil.copy("core", own("CUDA_COREDUMP_FILE"))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def listen(write=dump):
    os.mkfifo(own("CUDA_COREDUMP_PIPE"))
    pipe = os.open(own("CUDA_COREDUMP_PIPE"), os.O_RDWR)
    threading.Thread(target=lambda: os.read(pipe, 1) and write(), daemon=True).start()


def shaped(name, seconds, stream=None):
    """The arguments of a launch."""
    values = [gpu.cell, ctypes.c_uint64(1), ctypes.c_uint64(seconds * 10**9)]
    shaped.kept = values
    addresses = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    kernel = make("cuModuleGetFunction", gpu.module, name)
    return kernel, 1, 1, 1, 1, 1, 1, 0, stream or gpu.stream, addresses, None


def fault():
    cuda.cuLaunchKernel(*shaped(b"stamp_bystander", 1000, make("cuStreamCreate", 1)))
    cuda.cuLaunchKernel(*shaped(b"stamp_guilty", 1000))  # guilty
    dump()


def crowded():
    cuda.cuLaunchKernel(*shaped(b"stamp_guilty", 1000))
    cuda.cuLaunchKernel(*shaped(b"stamp_guilty", 1000, make("cuStreamCreate", 1)))
    dump()


def noticed():
    cuda.cuLaunchKernel(*shaped(b"fault_guilty", 0))  # noticed
    cuda.cuStreamSynchronize(gpu.stream)
    dump()


def graph():
    check(cuda.cuStreamBeginCapture_v2(gpu.stream, 0))
    cuda.cuLaunchKernel(*shaped(b"stamp_bystander", 0))
    cuda.cuLaunchKernel(*shaped(b"stamp_guilty", 1000))  # captured
    captured = ctypes.c_void_p()
    check(cuda.cuStreamEndCapture(gpu.stream, ctypes.byref(captured)))
    check(cuda.cuGraphLaunch(make("cuGraphInstantiateWithFlags", captured, 0), gpu.stream))
    cuda.cuStreamSynchronize(gpu.stream)


def hang():
    listen()
    graph()


def hang_and_dump_last():
    """Its dump begins only once the launcher has done all that it will about another rank's end."""

    def state(pid):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]

    def write():
        while state(os.environ["OTHER"]) != "Z" or state(os.getppid()) != "T":
            os.sched_yield()
        dump()

    listen(write)
    graph()


gpu = Gpu()
# A first launch waits for all other work.
for name in [b"stamp_bystander", b"stamp_guilty"]:
    cuda.cuLaunchKernel(*shaped(name, 0))
check(cuda.cuCtxSynchronize())
globals()[sys.argv[1]]()
