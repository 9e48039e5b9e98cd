"""Measures `soak` and `latch` against a bare C loop and their Python peers, on a real GPU.

The contenders run interleaved and pinned to the same processors. Each ratio is taken between
neighbouring runs, and shown as the median with its 95% confidence interval. Two runs of one
program differ by more than the targets allow, so it takes many pairs to tell a miss from noise.
"""

import argparse
import contextlib
import json
import math
import os
import pty
import statistics
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PTX = str(HERE.parents[1] / "kernels" / "streamdiag.ptx")
PARTS = ["modes", "tail", "threads", "latch", "peers", "scaling", "memory"]
# Each run takes about a quarter of a second.
ROUNDS = {"poll": 30_000, "spin": 30_000, "yield": 30_000, "block": 8_000, "event": 20_000}
ROUNDS |= {"callback": 5_000, "hybrid": 30_000, "flag": 30_000}
# Long enough for the progress bar to appear and be redrawn.
TAIL_ROUNDS = 120_000
# The peers are slow to start, and far from a tie.
PEER_REPEATS = 7
TIMEOUT_S = 300

Measure = Callable[[], float]


def output_of(command: list[str], stderr: int | None = None) -> dict[str, Any]:
    """Runs a command that prints one JSON object."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=stderr, timeout=TIMEOUT_S, check=True
    )
    result: dict[str, Any] = json.loads(done.stdout)
    return result


@contextlib.contextmanager
def terminal() -> Iterator[int]:
    """A terminal for a progress bar, which must be drawn on."""
    reader, writer = pty.openpty()
    termios.tcsetwinsize(writer, (24, 100))
    drawn = bytearray()

    def drain() -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(reader, 4096):
                drawn.extend(chunk)

    thread = threading.Thread(target=drain)
    thread.start()
    try:
        yield writer
    finally:
        os.close(writer)
        thread.join()
        os.close(reader)
    if b"ETA" not in drawn:
        sys.exit("no progress bar was drawn; TERM must name a real terminal")


def interval(ordered: list[float]) -> tuple[float, float]:
    """The 95% confidence interval of the median by the sign test, or the range of a few values."""
    count = len(ordered)
    ways = accumulate(math.comb(count, below) for below in range(count))
    cut = max(sum(total <= 0.025 * 2**count for total in ways) - 1, 0)
    return ordered[cut], ordered[-1 - cut]


def row(name: str, pairs: list[list[float]], most: float | None) -> None:
    """Prints one line of the table, from pairs of our figure and theirs."""
    ratios = sorted(mine / other for mine, other in pairs)
    mine, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio, (low, high) = statistics.median(ratios), interval(ratios)
    target = "" if most is None else f"{most:.3f} {'met' if ratio <= most else 'MISSED'}"
    spread = f"{ratio:.3f} ({low:.3f} to {high:.3f})"
    print(f"{name:<32}{mine:>8.2f}{other:>8.2f}  {spread}  {target}", flush=True)


def peak_kib(pid: int) -> int:
    """The most memory that a process has had so far, or 0 if it is gone."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1])
    return 0


class Bench:
    """The contenders, and one method for each part of the table."""

    def __init__(self, binary: str, bare: str, repeats: int) -> None:
        self.binary, self.bare_binary, self.repeats = binary, bare, repeats
        self.cpu = min(os.sched_getaffinity(0)) + 2

    def bare(self, mode: str, rounds: int, field: str = "round_us", threads: int = 1) -> float:
        """One figure of the bare loop, which reads a clock only if the figure needs it."""
        settings = [mode, rounds, threads, int(field != "round_us"), self.cpu]
        return float(output_of([self.bare_binary, PTX, *map(str, settings)])[field])

    def product(self, arguments: str, stderr: int | None = None) -> dict[str, Any]:
        """The measurements of one run of the product."""
        report = output_of([self.binary, *arguments.split(), "--json"], stderr)
        run: dict[str, Any] = report["measurements"]["runs"][0]
        return run

    def soak(self, mode: str, rounds: int, threads: int = 1, streams: int = 1) -> float:
        """The product's microseconds a round, by the wall clock."""
        cpus = f"{self.cpu}-{self.cpu + threads - 1}"
        shape = f"--threads {threads} --streams {streams} --cpu {cpus}"
        return 1e6 / float(self.product(f"soak -w {mode} -n {rounds} {shape}")["rate_per_s"])

    def compare(self, name: str, ours: Measure, theirs: Measure, most: float | None) -> None:
        """Prints one row. The two take turns at going first."""
        pairs = []
        for repeat in range(self.repeats):
            order = 1 if repeat % 2 else -1
            pairs.append([measure() for measure in [ours, theirs][::order]][::order])
        row(name, pairs, most)

    def modes(self) -> None:
        """The time for a round in each wait mode."""
        for mode, rounds in ROUNDS.items():
            most = 1.02 if mode in ("poll", "spin") else 1.05
            ours = partial(self.soak, mode, rounds)
            self.compare(f"round, {mode}", ours, partial(self.bare, mode, rounds), most)
        flag, spin = partial(self.soak, "flag", 30_000), partial(self.bare, "spin", 30_000)
        self.compare("round, flag against bare spin", flag, spin, 0.80)

    def tail(self) -> None:
        """The 99.9th percentile, with the progress bar on."""

        def ours() -> float:
            with terminal() as stderr:
                run = self.product(f"soak -n {TAIL_ROUNDS} --cpu {self.cpu}", stderr)
            return float(run["latency"]["p99_9_us"])

        theirs = partial(self.bare, "poll", TAIL_ROUNDS, "p99_9_us")
        self.compare("p99.9, poll, with the bar", ours, theirs, 1.10)

    def threads(self) -> None:
        """The total rate on 8 threads, as the time for a round."""
        theirs = partial(self.bare, "poll", 160_000, threads=8)
        self.compare(
            "round, poll, 8 threads", partial(self.soak, "poll", 160_000, 8), theirs, 1 / 0.95
        )

    def latch(self) -> None:
        """From the release until the host sees the kernel let go."""

        def ours() -> float:
            return float(self.product("latch --repeat 100")["release_latency"]["p50_us"])

        self.compare("latch release, median", ours, partial(self.bare, "latch", 100, "p50_us"), 1.5)

    def peers(self) -> None:
        """The same job in Python, against `--wait spin`."""
        command = [sys.executable, str(HERE / "peers.py"), PTX, "20000", str(self.cpu)]
        repeats = min(self.repeats, PEER_REPEATS)
        runs = [(self.soak("spin", 30_000), output_of(command)) for _ in range(repeats)]
        for name in runs[0][1]:
            row(f"round, spin against {name}", [[ours, them[name]] for ours, them in runs], None)

    def scaling(self) -> None:
        """Thousands of rounds a second, by threads and streams."""
        for mode in ["poll", "flag"]:
            for streams in [1, 4]:
                rates = [
                    f"{threads}: {1e3 / self.soak(mode, 60_000, threads, streams):.0f}"
                    for threads in [1, 2, 4, 8]
                ]
                print(f"k rounds/s by threads, {mode}, {streams} streams  ", *rates, flush=True)

    def peaks(self, arguments: str) -> tuple[list[int], bool]:
        """The peak KiB of the supervisor and of its worker, and whether the worker loaded NVML.

        The first stall of over 500 µs makes it do so, which costs the same in a run of any length.
        A busy process brings that about at the start, so that it is not left to chance.
        """
        busy = f"taskset -c {self.cpu} timeout 1.5 sh -c 'while :; do :; done'"
        command = [self.binary, *arguments.split(), "--cpu", f"{self.cpu}-{self.cpu + 3}"]
        peaks, nvml = [0, 0], False
        with (
            subprocess.Popen(busy, shell=True),
            subprocess.Popen(command, stdout=subprocess.DEVNULL) as process,
        ):
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            while process.poll() is None:
                pids = [process.pid, *map(int, children.read_text().split()), 0]
                peaks = [max(peak, peak_kib(pid)) for peak, pid in zip(peaks, pids, strict=False)]
                with contextlib.suppress(OSError):
                    nvml = nvml or "libnvidia-ml" in Path(f"/proc/{pids[1]}/maps").read_text()
                time.sleep(0.02)
        if process.returncode not in (0, 1):
            sys.exit(f"{command} exited with {process.returncode}")
        return peaks, nvml

    def memory(self) -> None:
        """Peak memory at 10 million rounds against 1 million."""
        for name, threshold in [("no stall", "100ms"), ("every round a stall", "1ns")]:
            soak = f"soak -w flag --threads 4 --streams 4 --threshold {threshold} -n"
            (short, nvml_short), (long, nvml_long) = (self.peaks(f"{soak} {n}M") for n in (1, 10))
            print(f"memory, {name}, NVML loaded: {nvml_long} against {nvml_short}")
            for who, before, after in zip(["supervisor", "worker"], short, long, strict=True):
                met = "met" if after <= 1.05 * before else "MISSED"
                sizes = f"{after} KiB against {before}: {after / before:.3f}"
                print(f"memory, {name}, {who}: {sizes}  1.050 {met}", flush=True)


def main() -> None:
    """Builds the bare loop and runs the parts that were asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of gpu-streamdiag")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    os.environ.setdefault("TERM", "xterm")

    machine = output_of([options.binary, "info", "--device", "0", "--json"])
    print(f"{machine['devices'][0]['name']}, driver {machine['driver']['version']}")
    print(f"{'µs':<32}{'ours':>8}{'theirs':>8}  {'ratio':<24}at most")
    with tempfile.TemporaryDirectory() as folder:
        bare = f"{folder}/bare"
        subprocess.run(["nvcc", "-O2", "-o", bare, HERE / "bare.c", "-lcuda"], check=True)
        bench = Bench(options.binary, bare, options.repeats)
        for part in options.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
