"""Waits and launches in backward passes. The argument names the scene."""

import os
import sys
import threading
from functools import partial

import arrays
import engine
from driver import cuda
from engine import backward, synchronize


def hook():
    arrays.nonzero()  # in a hook


def passes():
    for _ in range(3):
        backward(synchronize)  # first
        backward(synchronize, arrays.item, hook)  # second


def endless():
    backward(partial(cuda.cuLaunchKernel, *arrays.gpu.launch(600)))  # launches
    arrays.synchronize()


def other_thread():
    backward(synchronize, worker=engine.start_worker(b"pt_nccl_watchdg"))
    backward(engine.start_helper)


def starts_in_python():
    worker = engine.start_worker(b"pt_autograd_1", arrays.gpu.enter)
    backward(synchronize, worker=worker)  # on a worker that began in Python


def native_caller():
    backward()
    engine.backward_from_native_code(synchronize)


def two_callers():
    """Either caller might still be in its pass, until one has ended."""

    def second():
        backward(synchronize)

    backward()
    thread = threading.Thread(target=second)
    thread.start()
    thread.join()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
        pass
    backward(synchronize, synchronize)  # alone again


globals()[sys.argv[1]]()
