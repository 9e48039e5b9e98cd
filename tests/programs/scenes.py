"""Runs the function that its argument names. A comment marks each line that a test expects."""

import ctypes
import os
import select
import subprocess
import sys
import threading
import time
from ctypes import c_void_p

from driver import NON_BLOCKING, Gpu, HostFunction, allocate, check, cuda, make

FOREVER = 1000


def stay():
    threading.Event().wait()  # stays


def queue(function, stream=None):
    queue.kept = HostFunction(lambda _: function())
    check(cuda.cuLaunchHostFunc(stream or gpu.stream, queue.kept, None))


def held():
    """Holds the stream until the test creates a file."""

    def hold():
        while not os.path.exists("release"):
            time.sleep(0.01)

    queue(hold)


def healthy():
    done = threading.Event()
    for _ in range(2):
        gpu.work(0.3)
        check(cuda.cuStreamSynchronize(gpu.stream))  # waits
    queue(done.set)
    done.wait()
    check(cuda.cuMemFree_v2(allocate()))


def slow_frees():
    for _ in range(3):
        gpu.work(0.6)
        cuda.cuMemFree_v2(allocate())  # frees three times
    gpu.work(0.6)
    cuda.cuMemFree_v2(allocate())  # frees once


def hang():
    def launch():
        gpu.enter()
        time.sleep(0.5)
        gpu.work(0)

    threading.Thread(target=launch).start()
    gpu.work(FOREVER)
    cuda.cuMemFree_v2(allocate())  # hangs


def passing_hang():
    held()
    cuda.cuMemFree_v2(allocate())


def long_kernel():
    gpu.work(FOREVER)
    queue(lambda: None)
    ctypes.PyDLL("libcuda.so.1").cuStreamSynchronize(gpu.stream)  # synchronizes


def polling():
    gpu.work(FOREVER)
    while cuda.cuStreamQuery(gpu.stream):  # polls
        pass


def lock_deadlock():
    lock, event = threading.Lock(), make("cuEventCreate", 0)
    with lock:
        queue(lambda: lock.acquire())  # takes the lock
        check(cuda.cuEventRecord(event, gpu.stream))
        cuda.cuEventSynchronize(event)


def sleeping_callback():
    sleep = ctypes.CDLL(None).sleep
    check(cuda.cuLaunchHostFunc(gpu.stream, sleep, ctypes.c_void_p(1000)))
    cuda.cuCtxSynchronize()  # waits for the sleeper


def late_deadlock():
    """The callback begins when the free has all but timed out."""
    gpu.work(3)
    queue(lambda: None)
    ctypes.PyDLL("libcuda.so.1").cuMemFree_v2(allocate())  # keeps the lock


def unrelated_wait():
    other = make("cuStreamCreate", NON_BLOCKING)
    queue(stay)
    gpu.work(FOREVER, other)
    cuda.cuStreamSynchronize(other)


def lost_after_fault():
    fault = make("cuModuleGetFunction", gpu.module, b"fault")
    gpu.work(0.5)
    check(cuda.cuLaunchKernel(fault, 1, 1, 1, 1, 1, 1, 0, gpu.stream, None, None))
    queue(lambda: None)
    cuda.cuStreamSynchronize(gpu.stream)  # faults
    cuda.cuStreamSynchronize(gpu.stream)
    stay()


def silence():
    queue(lambda: None)
    stay()


def queued_for_ever():
    gpu.work(FOREVER)
    queue(lambda: None)
    stay()


def wrong_free():
    cuda.cuMemFreeHost(allocate())  # the wrong function


def oddly_named():
    exec(compile("wrong_free()", "\nVerdict: PASS", "exec"))


def unreadable():
    """Without CAP_SYS_PTRACE, nobody may read a process that is not dumpable."""
    set_dumpable = 4
    assert ctypes.CDLL(None).prctl(set_dumpable, ctypes.c_ulong(0)) == 0
    hang()


def bad_frees():
    pointer = allocate()
    cuda.cuMemFree_v2(c_void_p(0x1230))  # never allocated
    check(cuda.cuMemFree_v2(pointer))
    for _ in range(1000):
        assert cuda.cuMemFree_v2(pointer) == 1  # freed already


def forked():
    if os.fork() == 0:
        cuda.cuInit(0)  # forked
        os._exit(0)
    os.wait()


def ranks():
    for rank in "01":
        environment = os.environ | {"RANK": rank}
        subprocess.run([sys.executable, __file__, "bad_frees"], env=environment, check=True)


def bystander():
    """Python would hide an EINTR, so the C library is called directly."""

    def wait():
        cuda.cuStreamQuery(gpu.stream)
        poll = select.epoll()
        print(
            ctypes.CDLL(None).epoll_wait(poll.fileno(), (ctypes.c_char * 16)(), 1, -1), flush=True
        )

    threading.Thread(target=wait, name="\x1b[2Jidle", daemon=True).start()
    gpu.work(FOREVER)
    print("ready", file=sys.stderr, flush=True)
    cuda.cuCtxSynchronize()


def busy():
    print("ready", file=sys.stderr, flush=True)
    gpu.work(0.5)
    cuda.cuMemFree_v2(allocate())


def unwatched():
    """Goes on once the test has stopped or killed the supervisor."""
    print("ready", file=sys.stderr, flush=True)
    while not os.path.exists("release"):
        time.sleep(0.01)
    os.closerange(3, 1000)
    for _ in range(20_000):
        check(cuda.cuMemFree_v2(allocate()))
    assert cuda.cuMemFree_v2(c_void_p(0x1230)) == 1
    subprocess.run([sys.executable, __file__, "healthy"], check=True)
    print("done", file=sys.stderr, flush=True)


gpu = Gpu()
# The supervisor's first look at an interpreter is slow in a debug build on a busy machine.
gpu.work(0.5)
while cuda.cuStreamQuery(gpu.stream):
    time.sleep(0.01)
globals()[sys.argv[1]]()
