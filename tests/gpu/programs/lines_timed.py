"""Three lines wait 100 times each. It prints the time of each, by its own clock."""

import json
import time

import torch

cell = torch.zeros(1, device="cuda")
torch.cuda._sleep(1)
cell.item()
spent = dict.fromkeys(["short", "middle", "long"], 0.0)


def timed(name, cycles):
    torch.cuda._sleep(cycles)
    began = time.perf_counter()
    yield
    spent[name] += 1e3 * (time.perf_counter() - began)


for _ in range(100):
    for _ in timed("short", 4_000_000):
        cell.item()  # short
    for _ in timed("middle", 8_000_000):
        cell.cpu()  # middle
    for _ in timed("long", 16_000_000):
        torch.cuda.synchronize()  # long
print(json.dumps(spent))
