"""A factor is a compile-time constant. It prints the time of every call but the first."""

import time

import torch
import triton
import triton.language as tl


@triton.jit
def scale_cells(cells, FACTOR: tl.constexpr):
    at = cells + tl.arange(0, 64)
    tl.store(at, tl.load(at) * FACTOR)


cells, spent = torch.ones(64, device="cuda"), []
for factor in range(2, 12):
    cells.fill_(1)
    began = time.perf_counter()
    scale_cells[(1,)](cells, FACTOR=factor)  # recompiles
    spent.append(1e3 * (time.perf_counter() - began))
print(sum(spent[1:]))
