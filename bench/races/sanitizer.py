"""Says which of the PyTorch races of the GPU tests TORCH_CUDA_SANITIZER=1 finds."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "tests/gpu/programs/races_torch.py"


def outcome(scene: str) -> str:
    environment = os.environ | {"TORCH_CUDA_SANITIZER": "1"}
    command = [sys.executable, str(SOURCE), scene]
    process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=100)
    if "CSAN detected a possible data race" in process.stderr:
        return "found"
    return "missed" if process.returncode == 0 else f"failed: {process.stderr[-300:]}"


scenes = re.findall(r"# (\w+) earlier$", SOURCE.read_text(), re.M)
with ThreadPoolExecutor() as pool:
    for scene, result in zip(scenes, pool.map(outcome, scenes), strict=True):
        print(scene, result)
