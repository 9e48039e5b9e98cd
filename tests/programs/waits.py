"""Runs the function that its argument names. A comment marks each line that a test expects."""

import os
import sys
import time

import arrays


def counted():
    for _ in range(30):
        arrays.work(0.004)
        arrays.item()  # item
        time.sleep(0.002)
        arrays.work(0)
        arrays.nonzero(), arrays.nonzero()  # twice
        arrays.synchronize()  # explicit
    os._exit(0)


def slow():
    arrays.work(0.5)
    arrays.nonzero()  # slow and hidden
    arrays.work(0.5)
    arrays.synchronize()


def warming():
    began = time.monotonic()
    arrays.work(0.3)
    arrays.nonzero()
    arrays.empty(arrays.ALL_MEMORY)
    time.sleep(max(0, began + float(sys.argv[2]) + 1 - time.monotonic()))
    arrays.item()  # warm


def first_use():
    arrays.work(0.4)
    arrays.jit()


def too_large():
    arrays.empty(arrays.ALL_MEMORY)  # too large
    arrays.empty(8)


def recompiling():
    for _ in range(3):
        arrays.autotune()
    for _ in range(6):
        arrays.jit(0.02)  # recompiles
        arrays.synchronize()
    for _ in range(6):
        arrays.jit()
        arrays.synchronize()


def many_lines():
    for first in range(0, int(sys.argv[2]), 1000):
        exec(compile("\n" * first + "arrays.nonzero()\n" * 1000, "/generated.py", "exec"))


globals()[sys.argv[1]]()
