"""Times `compare` on made-up fleets with one planted outlier: time_compare.py BINARY [REPORT]

Each fleet is copies of one check, simulated unless REPORT is given, with every median varied by a
few percent. Exits 1 if the outlier is not the only one found, or if a target is missed. It needs
GNU time.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = [1_000, 3_000, 10_000]
# The best of these counts, since other work on the machine only ever adds time.
REPEATS = 5
TARGET_S = 5.0
# How much more each report may cost in the largest fleet than in the smallest.
LINEAR_WITHIN = 1.5
SLOWDOWN = 3.0


def write_fleet(template: str, size: int, folder: Path) -> str:
    """Writes a file for each host and one `srun --label` log, and returns the slow host."""
    chance = random.Random(size)
    slow = chance.randrange(size)
    (folder / "files").mkdir()
    with (folder / "srun.log").open("w") as log:
        for node in range(size):
            report = json.loads(template)
            report["host"]["name"] = f"node{node}"
            runs = report["measurements"]["soak_runs"]
            for run in runs:
                run["latency"]["p50_us"] *= chance.lognormvariate(0, 0.05)
            if node == slow:
                runs[1]["latency"]["p50_us"] *= SLOWDOWN
            text = json.dumps(report, indent=2)
            (folder / f"files/{node}.json").write_text(text)
            log.writelines(f"{node:4}: {line}\n" for line in text.splitlines())
    return f"node{slow}"


def measure(binary: str, path: Path, slow: str) -> tuple[float, float]:
    """The seconds and the peak MiB of one comparison."""
    # A child's own peak starts from its parent's size, so a small process starts it.
    with tempfile.NamedTemporaryFile("r") as peak:
        command = ["time", "-q", "-f%M", "-o", peak.name, binary, "compare", "--json", str(path)]
        began = time.perf_counter()
        result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        seconds = time.perf_counter() - began
        mebibytes = int(peak.read()) / 1024
    ranking = json.loads(result.stdout)["measurements"]["fleet"]["ranking"]
    found = [rank["source"]["host"] for rank in ranking if rank["outlier"]]
    if found != [slow]:
        sys.exit(f"planted {slow}, but found {found}")
    return seconds, mebibytes


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    binary = os.path.abspath(sys.argv[1])
    if len(sys.argv) == 3:
        template = Path(sys.argv[2]).read_text()
    else:
        template = subprocess.check_output([binary, "check", "--simulate", "--json"], text=True)
    results: dict[tuple[str, int], list[float]] = {}
    print("input     reports  seconds  peak MiB")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            slow = write_fleet(template, size, Path(folder))
            for name in ["files", "srun.log"]:
                runs = [measure(binary, Path(folder, name), slow) for _ in range(REPEATS)]
                seconds, mebibytes = map(min, zip(*runs, strict=True))
                results[name, size] = [seconds, mebibytes]
                print(f"{name:8} {size:8,} {seconds:8.2f} {mebibytes:9.1f}", flush=True)

    allowed = LINEAR_WITHIN * SIZES[-1] / SIZES[0]
    for name in ["files", "srun.log"]:
        smallest, largest = results[name, SIZES[0]], results[name, SIZES[-1]]
        if largest[0] >= TARGET_S:
            sys.exit(f"{name}: slower than {TARGET_S} s")
        if any(large > small * allowed for small, large in zip(smallest, largest, strict=True)):
            sys.exit(f"{name}: time or memory grows faster than the fleet")


if __name__ == "__main__":
    main()
