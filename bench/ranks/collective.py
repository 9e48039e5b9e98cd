"""Measures what the shim adds to one ncclAllReduce. It needs cc, and no GPU.

A loop calls an NCCL that does nothing, alone and under `watch --simulate`, and the two take turns.
Exits 1 if the target is missed, or if the report does not have every call.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

HERE = Path(__file__).resolve().parent
MOST_ADDED_NS = 300
# A dropped call is cheaper than a recorded one. So a batch must fit into the supervisor's queue,
# and the supervisor gets time to empty it.
BATCH_LIMIT = 20_000
PAUSE_S = 0.03
WARM_UP_BATCHES = 3


def build(folder: Path) -> None:
    """The null driver is for the loop that runs alone. Under `watch`, the simulator comes first."""
    cc = ["cc", "-std=gnu11", "-O2"]
    libraries = {"libcuda.so.1": "../watch/null_driver.c", "libnccl.so.2": "null_nccl.c"}
    for name, source in libraries.items():
        command = [*cc, "-shared", "-fPIC", f"-Wl,-soname,{name}", str(HERE / source), "-o", name]
        subprocess.run(command, cwd=folder, check=True)
    command = [*cc, "-g", str(HERE / "collective_loop.c"), *libraries, "-o", "loop"]
    subprocess.run(command, cwd=folder, check=True)


def run_batch(loop: subprocess.Popen[str], calls: int) -> float:
    assert loop.stdin and loop.stdout
    print(calls, file=loop.stdin, flush=True)
    nanoseconds = loop.stdout.readline()
    if not nanoseconds:
        sys.exit(f"the loop ended early, with status {loop.wait()}")
    time.sleep(PAUSE_S)
    return float(nanoseconds)


def check_report(path: Path, calls: int) -> None:
    evidence = json.loads(path.read_text())["measurements"]["evidence"]
    for part in [evidence["omitted"], *evidence["processes"]]:
        if any(part.get("losses", {}).values()):
            sys.exit(f"watch dropped calls: {part['losses']}")
    counts = [
        communicator["collectives"]["length"]
        for process in evidence["processes"]
        for communicator in process.get("nccl", {}).get("communicators", [])
        if not communicator.get("is_miscounted")
    ]
    if counts != [calls]:
        sys.exit(f"the loop made {calls} collectives, but the report has {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--calls", type=int, default=10_000, help="in each batch")
    args = parser.parse_args()
    if args.batches < 2 or not 0 < args.calls < BATCH_LIMIT:
        parser.error(f"give at least 2 batches, of 1 to {BATCH_LIMIT - 1} calls")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder)
        watch = [args.binary, "watch", "--simulate", "--brief", "-o", "report.json", "--"]
        loops = [
            subprocess.Popen(
                [*prefix, "./loop"],
                cwd=folder,
                env=os.environ | {"LD_LIBRARY_PATH": name},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for prefix in ([], watch)
        ]
        turns = WARM_UP_BATCHES + args.batches
        times = [[run_batch(loop, args.calls) for loop in loops] for _ in range(turns)]
        for loop in loops:
            loop.communicate()
        check_report(folder / "report.json", turns * args.calls)

    alone, watched = zip(*times[WARM_UP_BATCHES:], strict=True)
    for label, own in ("alone", alone), ("watched", watched):
        low, middle, high = quantiles(own, n=4)
        print(f"{label:8}{middle:7.1f} ns (quartiles {low:.1f} and {high:.1f})")
    added = median(watched) - median(alone)
    print(f"The shim adds {added:.0f} ns to ncclAllReduce. No call was dropped.")
    if added > MOST_ADDED_NS:
        sys.exit(f"that is more than {MOST_ADDED_NS} ns")


if __name__ == "__main__":
    main()
