"""A compiled function reads beyond its table."""

import torch

table = torch.ones(100, 64, device="cuda")
lookup = torch.compile(lambda picks: table[picks].relu().sum())  # is compiled
for offset in 0, 0, 1000:
    print(lookup(torch.arange(32, device="cuda") + offset).item())
