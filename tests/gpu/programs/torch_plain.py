"""The same driver calls on every run: no thread, and no polling."""

import torch

x = torch.ones(256, 256, device="cuda")
side = torch.cuda.Stream()
for _ in range(200):
    x = (x @ x).tanh() + torch.ones(256).cuda()
    side.wait_stream(torch.cuda.current_stream())
    total = x.sum().item()
torch.cuda.synchronize()
torch.cuda.empty_cache()
print(total)
