"""Rank 0 waits for gradients that rank 1 never sends, since that has gone on to a barrier."""

import os
import sys

import torch
import torch.distributed as dist


def train(rank, store):
    os.environ.update(RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda())
    for _ in range(4 - rank):
        model(torch.ones(8, device="cuda")).sum().backward()  # rank 0
    dist.barrier()  # rank 1


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=2)
