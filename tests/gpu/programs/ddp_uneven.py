"""Rank 0 has one batch more than rank 1, so its gradients meet the other's barrier."""

import os

rank = int(os.environ["RANK"])
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).cuda())
for _ in range(6 if rank == 0 else 5):
    loss = model(torch.randn(4, 64, device="cuda")).sum()
    loss.backward()  # one more
    loss.item()
dist.barrier()  # is done
