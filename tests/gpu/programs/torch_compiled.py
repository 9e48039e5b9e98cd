"""torch.compile, with Triton's kernels and CUDA graphs. It prints what it computed."""

import torch


@torch.compile(mode="reduce-overhead")
def step(x):
    return (x.sin() * 2 + x.cos()).relu()


x = torch.arange(4096.0, device="cuda")
for _ in range(10):
    x = step(x).clone()
print(x.sum().item())
