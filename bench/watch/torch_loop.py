"""Reads a workload and a count, runs that many rounds, and prints the nanoseconds for each.

With the argument `profile`, the rounds run under torch.profiler.
"""

import sys
import time
from contextlib import nullcontext

import torch

tensor = torch.zeros(16, device="cuda")
layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(16, 256, 512, device="cuda")


def tiny(rounds: int) -> None:
    for _ in range(rounds):
        tensor.add_(1)


def transformer(rounds: int) -> None:
    for _ in range(rounds):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


for line in sys.stdin:
    name, rounds = line.split()
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) if sys.argv[1:] else nullcontext():
        began = time.perf_counter_ns()
        {"tiny": tiny, "transformer": transformer}[name](int(rounds))
        torch.cuda.synchronize()
        ended = time.perf_counter_ns()
    print((ended - began) / int(rounds), flush=True)
