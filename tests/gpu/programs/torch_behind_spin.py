"""Waits behind a kernel that spins for some seconds of its own time, and prints a sum."""

import sys

import torch

values = torch.arange(100.0, device="cuda")
(values * 2).sum().item()
torch.cuda._sleep(int(float(sys.argv[1]) * 2e9))
print("waiting", flush=True)
print((values * 2).sum().item())  # the victim
