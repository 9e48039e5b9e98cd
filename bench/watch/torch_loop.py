"""Reads a count, runs that many tiny PyTorch operations, and prints the nanoseconds for each."""

import sys
import time

import torch

tensor = torch.zeros(16, device="cuda")
for line in sys.stdin:
    rounds = int(line)
    began = time.perf_counter_ns()
    for _ in range(rounds):
        tensor.add_(1)
    torch.cuda.synchronize()
    print((time.perf_counter_ns() - began) / rounds, flush=True)
