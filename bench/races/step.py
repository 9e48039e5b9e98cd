"""Prints the median time of a small transformer's training step, and the time of its first 20.

Run it by itself, under `gpu-streamdiag races`, and with TORCH_CUDA_SANITIZER=1. The host limits
its speed, which is the worst case for both tools.
"""

import statistics
import time

import torch

EARLY_STEPS = 20

layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).cuda()
optimizer = torch.optim.AdamW(model.parameters())
times = []
for _ in range(EARLY_STEPS + 30):
    began = time.perf_counter()
    model(torch.randn(8, 64, 256, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.cuda.synchronize()
    times.append(time.perf_counter() - began)
median_ms, early_s = 1e3 * statistics.median(times[EARLY_STEPS:]), sum(times[:EARLY_STEPS])
print(f"step {median_ms:.2f} ms, first {EARLY_STEPS} steps {early_s:.2f} s")
