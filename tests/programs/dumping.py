"""Runs a scene, and plays the driver's part in a GPU dump: it hands in ./core and aborts."""

import ctypes
import os
import resource
import shutil
import sys
import threading

from driver import Gpu, check, cuda, make


def own(variable):
    return os.environ[variable].replace("%p", str(os.getpid()))


def dump():
    assert "skip_abort" not in os.environ["CUDA_COREDUMP_GENERATION_FLAGS"]
    shutil.copy("core", own("CUDA_COREDUMP_FILE"))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def listen():
    os.mkfifo(own("CUDA_COREDUMP_PIPE"))
    pipe = os.open(own("CUDA_COREDUMP_PIPE"), os.O_RDWR)
    threading.Thread(target=lambda: os.read(pipe, 1) and dump(), daemon=True).start()


def fault():
    gpu.kernel = bystander
    gpu.work(1000, make("cuStreamCreate", 1))
    gpu.kernel = guilty
    gpu.work(1000)  # guilty
    dump()


def noticed():
    gpu.kernel = make("cuModuleGetFunction", gpu.module, b"fault_guilty")
    gpu.work(0)  # noticed
    cuda.cuStreamSynchronize(gpu.stream)
    dump()


def graph():
    check(cuda.cuStreamBeginCapture_v2(gpu.stream, 0))
    gpu.kernel = bystander
    gpu.work(0)
    gpu.kernel = guilty
    gpu.work(1000)  # captured
    captured = ctypes.c_void_p()
    check(cuda.cuStreamEndCapture(gpu.stream, ctypes.byref(captured)))
    check(cuda.cuGraphLaunch(make("cuGraphInstantiateWithFlags", captured, 0), gpu.stream))
    cuda.cuStreamSynchronize(gpu.stream)


def hang():
    listen()
    graph()


gpu = Gpu()
bystander = make("cuModuleGetFunction", gpu.module, b"stamp_bystander")
guilty = make("cuModuleGetFunction", gpu.module, b"stamp_guilty")
globals()[sys.argv[1]]()
