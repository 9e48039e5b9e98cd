"""Threads that never call the driver, so their stacks can be read only from outside."""

import ctypes
import itertools
import sys
import threading

from driver import Gpu

gpu = Gpu()
never = threading.Lock()
never.acquire()


def numbers():
    yield never.acquire()  # waits in a generator


def waits():
    sum(numbers())  # sums


def compare(*_):
    never.acquire()  # waits in a callback


def sorts():
    callback = ctypes.CFUNCTYPE(ctypes.c_int)(compare)
    ctypes.CDLL(None).qsort(ctypes.create_string_buffer(2), 2, 1, callback)  # sorts


def spins():
    any(False for _ in itertools.count())  # spins


for body, name in [(waits, "lecteur-é"), (sorts, "sorter"), (spins, "spinner")]:
    thread = threading.Thread(target=body, name=name, daemon=True)
    if body is sorts:
        # From now on its attributes are in a dictionary.
        vars(thread)
    thread.start()
print("ready", file=sys.stderr)
never.acquire()
