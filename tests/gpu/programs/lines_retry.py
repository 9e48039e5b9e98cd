"""Each request is too large for the cached block, and for what is free beside it.

It prints the allocator's retries, and the time of those requests.
"""

import json
import time

import torch

size, spent = torch.cuda.mem_get_info()[0] * 6 // 10, 0.0
torch.empty(size, dtype=torch.uint8, device="cuda")
torch.cuda._sleep(1)
for step in range(1, 4):
    torch.cuda._sleep(600_000_000)
    began = time.perf_counter()
    block = torch.empty(size + (step << 26), dtype=torch.uint8, device="cuda")  # retries
    spent += 1e3 * (time.perf_counter() - began)
    del block
print(json.dumps([torch.cuda.memory_stats()["num_alloc_retries"], spent]))
