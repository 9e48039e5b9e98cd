"""Measures what `watch` costs a program, on a GPU: overhead.py BINARY

Two copies of one program differ by more than `watch` adds. So several copies run with it and
several without, and they take turns on one processor. It exits 1 if a target is missed.
"""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
COPIES = 5
TURNS = 21
MOST_ADDED_NS = 100
MOST_ADDED_SHARE = 0.03
MOST_GROWTH_KIB = 1024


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


def compare(watch: list[str], program: list[str], rounds: int) -> tuple[float, float]:
    """The nanoseconds for a round without `watch` and with it, each a median of medians."""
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
    return median(medians[::2]), median(medians[1::2])


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    watch = [sys.argv[1], "watch", "--quiet", "--"]
    with tempfile.TemporaryDirectory() as folder:
        calls = f"{folder}/call_loop"
        source = HERE / "call_loop.c"
        subprocess.run(["cc", "-std=gnu11", "-O2", source, "-o", calls, "-ldl"], check=True)

        alone, watched = compare(watch, [calls], 50_000)
        added_ns = watched - alone
        print(f"cuEventQuery: {alone:.0f} ns alone, {added_ns:+.0f} ns watched")

        loop, sizes = Loop([*watch, calls, "memory"]), []
        for rounds in 100_000, 900_000:
            loop.run(rounds)
            sizes.append(loop.resident_kib())
        loop.close()
        print(f"Resident: {sizes[0]} KiB after 0.3 million calls, {sizes[1]} KiB after 3 million")

    alone, watched = compare(watch, [sys.executable, str(HERE / "torch_loop.py")], 10_000)
    share = watched / alone - 1
    print(f"A tiny PyTorch operation: {alone:.0f} ns alone, {share:+.1%} watched")
    growth = sizes[1] - sizes[0]
    return int(added_ns > MOST_ADDED_NS or share > MOST_ADDED_SHARE or growth > MOST_GROWTH_KIB)


if __name__ == "__main__":
    sys.exit(main())
