"""Measures what `watch` costs a program, on a GPU: overhead.py BINARY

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
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles

HERE = Path(__file__).resolve().parent
COPIES = 15
TURNS = 31
RESAMPLINGS = 2000
MOST_ADDED_NS = 100
MOST_ADDED_SHARE = 0.03
MOST_GROWTH_KIB = 1024

Times = list[float]


class Loop:
    """A program that runs as many rounds as it is told to."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def run(self, rounds: int) -> float:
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


def compare(watch: list[str], program: list[str], rounds: int) -> tuple[Times, Times]:
    """Each copy's median nanoseconds for a round, without `watch` and with it."""
    loops = [Loop(prefix + program) for _ in range(COPIES) for prefix in ([], watch)]
    for loop, watched in zip(loops, cycle([False, True])):
        loop.run(rounds)
        os.sched_setaffinity(loop.family()[int(watched)], {max(os.sched_getaffinity(0))})
    turns = [[loop.run(rounds) for loop in loops] for _ in range(TURNS)]
    for loop in loops:
        loop.close()
    medians = [median(times) for times in zip(*turns, strict=True)]
    for name, times in ("alone", medians[::2]), ("watched", medians[1::2]):
        print(f"  {name}: " + ", ".join(f"{time:.0f}" for time in sorted(times)) + " ns")
    return medians[::2], medians[1::2]


def estimate(alone: Times, watched: Times, cost: Callable[[float, float], float]) -> list[float]:
    """The cost between the two medians, then the ends of its 95% bootstrap interval."""
    draw = random.Random(0).choices
    costs = [
        cost(median(draw(alone, k=COPIES)), median(draw(watched, k=COPIES)))
        for _ in range(RESAMPLINGS)
    ]
    low, *_, high = quantiles(costs, n=40)
    return [cost(median(alone), median(watched)), low, high]


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    watch = [sys.argv[1], "watch", "--quiet", "--"]
    with tempfile.TemporaryDirectory() as folder:
        calls = f"{folder}/call_loop"
        source = HERE / "call_loop.c"
        subprocess.run(["cc", "-std=gnu11", "-O2", source, "-o", calls, "-ldl"], check=True)

        alone, watched = compare(watch, [calls], 20_000)
        added_ns, low, high = estimate(alone, watched, lambda before, after: after - before)
        added = f"{added_ns:+.0f} ns ({low:+.0f} to {high:+.0f})"
        print(f"cuEventQuery: {median(alone):.0f} ns alone, {added} watched")

        loop, sizes = Loop([*watch, calls, "memory"]), []
        for rounds in 100_000, 900_000:
            loop.run(rounds)
            sizes.append(loop.resident_kib())
        loop.close()
        print(f"Resident: {sizes[0]} KiB after 0.3 million calls, {sizes[1]} KiB after 3 million")

    alone, watched = compare(watch, [sys.executable, str(HERE / "torch_loop.py")], 3_000)
    share, low, high = estimate(alone, watched, lambda before, after: after / before - 1)
    added = f"{share:+.1%} ({low:+.1%} to {high:+.1%})"
    print(f"A tiny PyTorch operation: {median(alone):.0f} ns alone, {added} watched")
    growth = sizes[1] - sizes[0]
    return int(added_ns > MOST_ADDED_NS or share > MOST_ADDED_SHARE or growth > MOST_GROWTH_KIB)


if __name__ == "__main__":
    sys.exit(main())
