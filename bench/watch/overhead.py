"""Measures what `watch` costs a program, on a GPU: overhead.py BINARY [calls|torch]

Two copies of one program differ by more than `watch` adds. So many copies run with it and
as many without, and they take turns on one processor. It exits 1 if a target is missed.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

HERE = Path(__file__).resolve().parent
COPIES = 9
TURNS = 15
RESAMPLINGS = 2000
MOST_ADDED_NS = 100
# The most slowdown for tiny operations, and for a transformer's training step.
TARGETS = {"auto": (1.05, 1.01), "off": (1.03, 1.005), "all": (1.30, 1.10)}
WORKLOADS = ["tiny 3000", "transformer 4"]
MOST_GROWTH_KIB = 1024

Times = list[float]


class Loop:
    """A program that runs as many rounds as it is told to."""

    def __init__(self, command: list[str]) -> None:
        self.is_watched = "watch" in command
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def run(self, rounds: object) -> float:
        assert self.process.stdin and self.process.stdout
        print(rounds, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def family(self) -> list[int]:
        """The process, then its children from the oldest on."""
        children = []
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):
                if f"PPid:\t{self.process.pid}\n" in status.read_text():
                    children.append(int(status.parent.name))
        return [self.process.pid, *sorted(children)]

    def resident_kib(self) -> int:
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self.family())
        return sum(map(int, re.findall(r"VmRSS:\s*(\d+)", statuses)))

    def close(self) -> None:
        self.process.communicate()


def start(commands: dict[str, tuple[list[str], int]], warm_up: list[str]) -> dict[str, list[Loop]]:
    """Starts so many copies of each command, warms them up, and puts them all on one processor."""
    groups = {name: [Loop(it) for _ in range(copies)] for name, (it, copies) in commands.items()}

    def prepare(loop: Loop) -> None:
        for rounds in warm_up:
            loop.run(rounds)
        os.sched_setaffinity(loop.family()[int(loop.is_watched)], {max(os.sched_getaffinity(0))})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(prepare, [loop for loops in groups.values() for loop in loops]))
    return groups


def compare(groups: dict[str, list[Loop]], rounds: str) -> dict[str, Times]:
    """Each copy's median nanoseconds for a round. The copies take their turns in a random order."""
    times: dict[Loop, Times] = {loop: [] for loops in groups.values() for loop in loops}
    draw = random.Random(0)
    for _ in range(TURNS):
        for loop in draw.sample(list(times), len(times)):
            times[loop].append(loop.run(rounds))
    medians = {name: sorted(median(times[it]) for it in loops) for name, loops in groups.items()}
    for name, own in medians.items():
        print(f"  {name}: " + ", ".join(f"{time:.0f}" for time in own) + " ns")
    return medians


def close(groups: dict[str, list[Loop]]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(Loop.close, [loop for loops in groups.values() for loop in loops]))


def estimate(alone: Times, watched: Times, cost: Callable[[float, float], float]) -> list[float]:
    """The cost between the two medians, then the ends of its 95% bootstrap interval."""
    draw = random.Random(0).choices
    costs = [
        cost(median(draw(alone, k=len(alone))), median(draw(watched, k=len(watched))))
        for _ in range(RESAMPLINGS)
    ]
    low, *_, high = quantiles(costs, n=40)
    return [cost(median(alone), median(watched)), low, high]


def measure_calls(watch: list[str]) -> bool:
    """Says whether the targets were met."""
    with tempfile.TemporaryDirectory() as folder:
        calls = f"{folder}/call_loop"
        source = HERE / "call_loop.c"
        subprocess.run(["cc", "-std=gnu11", "-O2", source, "-o", calls, "-ldl"], check=True)
        groups = start(
            {"alone": ([calls], COPIES), "watched": ([*watch, calls], COPIES)}, ["20000"]
        )
        times = compare(groups, "20000")
        close(groups)
        added_ns, low, high = estimate(
            times["alone"], times["watched"], lambda before, after: after - before
        )
        added = f"{added_ns:+.0f} ns ({low:+.0f} to {high:+.0f})"
        print(f"cuEventQuery: {median(times['alone']):.0f} ns alone, {added} watched")

        loop, sizes = Loop([*watch, calls, "memory"]), []
        for rounds in 100_000, 900_000:
            loop.run(rounds)
            sizes.append(loop.resident_kib())
        loop.close()
        print(f"Resident: {sizes[0]} KiB after 0.3 million calls, {sizes[1]} KiB after 3 million")
    return added_ns <= MOST_ADDED_NS and sizes[1] - sizes[0] <= MOST_GROWTH_KIB


def measure_torch(watch: list[str]) -> bool:
    """Says whether the targets were met."""
    program = [sys.executable, str(HERE / "torch_loop.py")]
    commands = {"alone": (program, COPIES)}
    commands |= {marks: ([*watch, "--marks", marks, *program], COPIES) for marks in TARGETS}
    commands["CUDA_LAUNCH_BLOCKING=1"] = (["env", "CUDA_LAUNCH_BLOCKING=1", *program], 2)
    commands["torch.profiler"] = ([*program, "profile"], 2)
    groups, is_met = start(commands, WORKLOADS), True
    for index, workload in enumerate(WORKLOADS):
        times = compare(groups, workload)
        alone = times.pop("alone")
        print(f"{workload.split()[0]}: {median(alone):.0f} ns alone")
        for name, own in times.items():
            ratio, low, high = estimate(alone, own, lambda before, after: after / before)
            print(f"  {name}: {ratio:.3f} ({low:.3f} to {high:.3f})")
            is_met &= name not in TARGETS or ratio <= TARGETS[name][index]

    loop, sizes = groups["auto"][0], []
    for launches in 50_000, 450_000:
        loop.run(f"tiny {launches}")
        sizes.append(loop.resident_kib())
    close(groups)
    print(f"Resident: {sizes[0]} KiB after 50,000 more launches, {sizes[1]} KiB after 500,000")
    return is_met and sizes[1] - sizes[0] <= MOST_GROWTH_KIB


def main() -> int:
    parts = {"calls": measure_calls, "torch": measure_torch}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    watch = [sys.argv[1], "watch", "--quiet"]
    return int(not all([parts[name](watch) for name in sys.argv[2:] or parts]))


if __name__ == "__main__":
    sys.exit(main())
