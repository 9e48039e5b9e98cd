"""Works in green contexts, and destroys each while watch may still want to ask about its work."""

import time

import torch
from torch.cuda.green_contexts import GreenContext

total = torch.zeros(4096, device="cuda")
for step in range(8):
    context = GreenContext.create(num_sms=8, device_id=0)
    context.set_context()
    total.add_(step)
    context.pop_context()
    torch.cuda.synchronize()
    del context
    time.sleep(0.15)
print(total[0].item())
