"""Measures by how much `watch` slows PyTorch, on a GPU. It exits 1 if a target is missed.

Two copies of one program differ by more than `watch` adds. So each copy is compared with itself,
with the shim's recording switched off and on. The copies are also compared whole, which is less
sharp, but leaves nothing out. Beside each figure is a control, which has no tool on either side.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable
from statistics import median, quantiles

from loops import HERE, Loop, close, every, start

# For each workload, the rounds between two switches, and the most slowdown with default options.
WORKLOADS = {
    "gpu-limited": (1, 1.005),
    "decoding": (2, 1.01),
    "host-limited": (1, 1.02),
    "tiny": (1000, 1.05),
}
# A stream saves up marks while recording is off, and a round that is not counted spends those.
NEED_LEAD_IN = {"gpu-limited", "host-limited"}
WARM_UP = [f"{name} {3 * rounds} on off on" for name, (rounds, _) in WORKLOADS.items()]
PAIRS_IN_A_TURN = 6
PROFILED_PAIRS = 3
RESAMPLINGS = 500

# One copy's times of a round, each with recording on and with it off.
Pairs = list[tuple[float, float]]
draw = random.Random(0)


def turn(loop: Loop, workload: str, pairs: int) -> Pairs:
    """The first rounds warm the caches, and are not counted. Either state may come first."""
    orders = [draw.choice([1, -1]) for _ in range(pairs)]
    repeats = 2 if workload in NEED_LEAD_IN else 1
    states = "".join(f" {state}" * repeats for order in orders for state in ["on", "off"][::order])
    times = loop.run(f"{workload} {WORKLOADS[workload][0]} off{states}")[repeats::repeats]
    both = (times[2 * index : 2 * index + 2][::order] for index, order in enumerate(orders))
    return [(on, off) for on, off in both]


def paired(copies: list[Pairs]) -> float:
    return median(on / off for pairs in copies for on, off in pairs)


def round_ns(copies: list[Pairs]) -> float:
    return median(median(on for on, _ in pairs) for pairs in copies)


def whole(copies: list[Pairs], alone: list[Pairs]) -> float:
    return round_ns(copies) / round_ns(alone)


def with_interval(statistic: Callable[..., float], *groups: list[Pairs]) -> str:
    """The 95% bootstrap interval draws the copies, and then the pairs of each."""

    def resampled(copies: list[Pairs]) -> list[Pairs]:
        return [draw.choices(pairs, k=len(pairs)) for pairs in draw.choices(copies, k=len(copies))]

    low, *_, high = quantiles(
        (statistic(*map(resampled, groups)) for _ in range(RESAMPLINGS)), n=40
    )
    return f"{statistic(*groups):.4f} ({low:.4f} to {high:.4f})"


def measure(groups: dict[str, list[Loop]], profiler: Loop, workload: str, seconds: float) -> float:
    """Prints the figures, and gives the paired slowdown."""
    times: dict[Loop, Pairs] = {loop: [] for loop in every(groups)}
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for loop in draw.sample(list(times), len(times)):
            times[loop] += turn(loop, workload, PAIRS_IN_A_TURN)
    profiled = [turn(profiler, workload, PROFILED_PAIRS)]
    watched, alone, control = ([times[loop] for loop in loops] for loops in groups.values())
    print(
        f"{workload}: {round_ns(alone) / 1e3:.1f} µs alone, {sum(map(len, watched))} pairs",
        f"  paired: {with_interval(paired, watched)}",
        f"    control: {with_interval(paired, alone + control)}",
        f"  whole: {with_interval(whole, watched, alone)}",
        f"    control: {with_interval(whole, control, alone)}",
        f"  torch.profiler, whole: {whole(profiled, alone):.3f}",
        sep="\n",
        flush=True,
    )
    return paired(watched)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--marks", default="auto", help="the targets are for the default")
    parser.add_argument("--copies", type=int, default=5, help="in each of the three groups")
    parser.add_argument("--seconds", type=float, default=60, help="for each workload")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()

    program = [sys.executable, str(HERE / "torch_loop.py")]
    watch = [options.binary, "watch", "--quiet", "--server", "--marks", options.marks, "--"]
    commands = {
        "watched": (watch + program, options.copies),
        "alone": (program, options.copies),
        "control": (program, options.copies),
        "profiler": ([*program, "profile"], 1),
    }
    groups = start(commands, WARM_UP)
    (profiler,) = groups.pop("profiler")
    are_met = [
        measure(groups, profiler, workload, options.seconds) <= WORKLOADS[workload][1]
        for workload in options.workloads
    ]
    close([profiler, *every(groups)])
    return int(not all(are_met))


if __name__ == "__main__":
    sys.exit(main())
