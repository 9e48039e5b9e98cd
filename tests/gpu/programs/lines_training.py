"""A training loop with no sync in its steps."""

import torch
from torch import nn

layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(), nn.Linear(28800, 10)]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(100):
    inputs = torch.randn(64, 3, 32, 32, device="cuda")
    labels = torch.randint(10, [64], device="cuda")
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
torch.cuda.synchronize()
