"""Forked loader workers, a CUDA graph and the profiler. It prints what it computed."""

import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = TensorDataset(torch.randn(2048, 64), torch.randn(2048, 1))
loader = DataLoader(data, 64, num_workers=2, pin_memory=True, multiprocessing_context="fork")

for _ in range(2):
    for inputs, targets in loader:
        loss = (model(inputs.cuda(non_blocking=True)) - targets.cuda()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("loss", loss.item())

batch, graph = torch.ones(8, 64, device="cuda"), torch.cuda.CUDAGraph()
with torch.no_grad():
    model(batch)
    with torch.cuda.graph(graph):
        output = model(batch)
for _ in range(10):
    batch += 1
    graph.replay()
print("graph", output.sum().item())

with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    for _ in range(25):
        batch.add_(1)
    torch.cuda.synchronize()
kernels = [event for event in profile.events() if event.device_type.name == "CUDA"]
assert len(kernels) >= 25
print("kernels profiled", len(kernels))
