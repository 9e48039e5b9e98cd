"""Three ranks of DDP, of which rank 1 sticks in an upload: torch_watchdog.py TIMEOUT_SECONDS

PyTorch's watchdog ends the job after the timeout. The file that READY names appears at the upload.
"""

import datetime
import os
import signal
import sys
import time
from pathlib import Path

rank = int(os.environ["RANK"])
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
os.environ["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "1500"
signal.alarm(120)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


def upload_checkpoint():
    Path(os.environ.get("READY", "/dev/null")).touch()
    time.sleep(120)  # uploads


dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).cuda())
for step in range(8):
    if step == 4:
        timeout = datetime.timedelta(seconds=int(sys.argv[1]))
        dist.distributed_c10d._set_pg_timeout(timeout)
    if step == 6 and rank == 1:
        upload_checkpoint()
    loss = model(torch.randn(8, 64, device="cuda")).sum()
    loss.backward()
    loss.item()
