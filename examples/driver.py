"""Just enough of the CUDA driver for the examples, so that they need only Python."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_uint64, c_void_p
from pathlib import Path

NON_BLOCKING = 1
KERNELS = Path(__file__).resolve().parent.parent / "kernels" / "streamdiag.ptx"

cuda = ctypes.CDLL("libcuda.so.1")
HostFunction = ctypes.CFUNCTYPE(None, c_void_p)


def check(code: int) -> None:
    if code != 0:
        raise RuntimeError(f"CUDA error {code}")


def make(call: str, *arguments: object) -> c_void_p:
    """Makes a call that returns a handle through its first argument."""
    handle = c_void_p()
    check(cuda[call](byref(handle), *arguments))
    return handle


def allocate(size: int = 4096) -> c_void_p:
    return make("cuMemAlloc_v2", c_uint64(size))


class Gpu:
    """The first GPU's primary context, with a stream and a kernel that takes its time."""

    def __init__(self) -> None:
        check(cuda.cuInit(0))
        self.context = make("cuDevicePrimaryCtxRetain", 0)
        self.enter()
        self.module = make("cuModuleLoadData", KERNELS.read_bytes())
        self.kernel = make("cuModuleGetFunction", self.module, b"stamp")
        self.cell = allocate()
        self.stream = make("cuStreamCreate", NON_BLOCKING)

    def enter(self) -> None:
        """Each thread must do this first."""
        check(cuda.cuCtxSetCurrent(self.context))

    def launch(self, seconds: float, stream: c_void_p | None = None) -> tuple[object, ...]:
        """The arguments of cuLaunchKernel for a kernel that runs for this long."""
        values = (c_uint64 * 3)(self.cell.value or 0, 1, int(seconds * 1e9))
        pointers = (ctypes.POINTER(c_uint64) * 3)(
            *(ctypes.pointer(c_uint64.from_buffer(values, 8 * index)) for index in range(3))
        )
        return self.kernel, 1, 1, 1, 1, 1, 1, 0, stream or self.stream, pointers, None

    def work(self, seconds: float, stream: c_void_p | None = None) -> None:
        """Launches a kernel that runs for this long."""
        check(cuda.cuLaunchKernel(*self.launch(seconds, stream)))
