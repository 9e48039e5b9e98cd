"""A kernel's first use waits for a long kernel on another stream."""

import torch

values = torch.ones(64, device="cuda")
torch.cuda._sleep(1000)
torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda._sleep(3_000_000_000)  # spins
torch.erf(values, out=values)  # loads
