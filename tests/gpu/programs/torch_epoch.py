"""A training loop with the usual hidden syncs."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
images, total = torch.randn(512, 4096), 0.0
for _ in range(2000):
    inputs = images.to("cuda")
    scores = model(inputs)
    loss = scores[scores > 0].mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.item()
torch.cuda.synchronize()
