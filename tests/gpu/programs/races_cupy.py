"""Races in CuPy, each with its cure: races_cupy.py SCENE [fixed]"""

import sys

import cupy
import cupyx
import numpy

FIXED = "fixed" in sys.argv
first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)


def two_streams(x):
    with first:
        y = x * 2  # two_streams earlier
    if FIXED:
        second.wait_event(first.record())
    with second:
        return y, y + 1  # two_streams later


def wrong_synchronize(x):
    host = cupyx.empty_pinned(x.shape, x.dtype)
    x.get(stream=first, out=host, blocking=False)  # wrong_synchronize earlier
    (first if FIXED else second).synchronize()
    return host, host[0]  # wrong_synchronize later


def cleared_source(x):
    """As raised in a review of CuPy: an array is cleared while another stream downloads it."""
    host = cupyx.empty_pinned(x.shape, x.dtype)
    x.get(stream=first, out=host, blocking=False)  # cleared_source earlier
    if FIXED:
        second.wait_event(first.record())
    with second:
        x.fill(0)  # cleared_source later
    return host


for _ in range(5):
    values = cupy.asarray(numpy.random.rand(1 << 16))
    cupy.cuda.Device().synchronize()
    kept = globals()[sys.argv[1]](values)
    cupy.cuda.Device().synchronize()
