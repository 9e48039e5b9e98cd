"""The soak's job in CuPy and in cuda.core: peers.py PTX ROUNDS CPU

Each round launches the product's kernel, synchronizes and verifies the number. It prints each
peer's microseconds a round, as JSON.
"""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy

from cuda import core

# Launches a round, and waits for it.
Round = Callable[[int], None]
TICKET = 2


def cupy_round(ptx: str, address: int) -> Round:
    """The job in CuPy."""
    kernel = cupy.RawModule(path=ptx).get_function("stamp")
    stream = cupy.cuda.Stream(non_blocking=True)
    cell, work = numpy.uint64(address), numpy.uint64(0)

    def run(number: int) -> None:
        kernel((1,), (1,), (cell, numpy.uint64(number), work), stream=stream)
        stream.synchronize()

    return run


def core_round(ptx: str, address: int) -> Round:
    """The job in cuda.core."""
    device = core.Device(0)
    device.set_current()
    kernel = core.ObjectCode.from_ptx(Path(ptx).read_bytes()).get_kernel("stamp")
    stream, config = device.create_stream(), core.LaunchConfig(grid=1, block=1)

    def run(number: int) -> None:
        # A Python integer is passed as 64 bits.
        core.launch(stream, config, kernel, address, number, 0)
        stream.sync()

    return run


def time_rounds(run: Round, address: int, rounds: int) -> float:
    """Returns the mean time for a verified round, in microseconds."""
    cell = (ctypes.c_uint64 * 3).from_address(address)
    run(0)
    began = time.perf_counter()
    for number in range(1, rounds + 1):
        run(number)
        if cell[TICKET] != number:
            sys.exit(f"round {number} left {cell[TICKET]} in host memory")
    return (time.perf_counter() - began) * 1e6 / rounds


def main() -> None:
    """Measures both peers."""
    ptx, rounds, cpu = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    memory = cupy.cuda.alloc_pinned_memory(256)
    peers = {"CuPy": cupy_round(ptx, memory.ptr), "cuda.core": core_round(ptx, memory.ptr)}
    os.sched_setaffinity(0, {cpu})
    print(json.dumps({name: time_rounds(run, memory.ptr, rounds) for name, run in peers.items()}))


if __name__ == "__main__":
    main()
