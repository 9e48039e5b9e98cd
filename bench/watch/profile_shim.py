"""Shows where the cost of `watch` goes, on a GPU: profile_shim.py BINARY

It samples the loops of overhead.py with perf. Shares of one run's samples vary far less than the
times of two runs do, but they leave out what the shim costs the program in cache misses.
If BINARY was built with CARGO_PROFILE_RELEASE_DEBUG=true, it also divides up the shim's samples.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter

from overhead import HERE, TARGETS, WORKLOADS, Loop, close, start

ROUNDS = ["tiny 100000", "transformer 60"]
SHIM = "libgpu-streamdiag-shim.so"
# The driver takes its locks in the C library.
DRIVER = ("libcuda.so", "libc.so")
MOST_FILES = 6


def sample(loop: Loop, rounds: str) -> list[str]:
    """perf's lines for the process's mappings, and for each sample."""
    with tempfile.TemporaryDirectory() as folder:
        data, pid = f"{folder}/data", str(loop.family()[int(loop.is_watched)])
        record = ["perf", "record", "-qN", "-e", "cpu-clock", "-F", "20000", "-o", data, "-p", pid]
        with subprocess.Popen(record) as perf:
            while not os.path.exists(data) and perf.poll() is None:
                loop.run(WORKLOADS[0])
            loop.run(rounds)
            perf.send_signal(signal.SIGINT)
        script = ["perf", "script", "-i", data, "--show-mmap-events", "-F", "ip,dso"]
        return subprocess.check_output(script, text=True).splitlines()


def source_files(lines: list[str]) -> Counter[str]:
    """The shim's samples, by the innermost of the project's files in which each fell."""
    mappings = (re.search(r"\[(0x\w+)\(\w+\) @ (\w+) .* r-xp (.*)", it) for it in lines)
    mapping = next((it for it in mappings if it and SHIM in it[3]), None)
    if not mapping:
        return Counter()
    segments = subprocess.check_output(["readelf", "-lW", mapping[3]], text=True).splitlines()
    _, offset, address, *_ = next(it for it in segments if "LOAD" in it and " E " in it).split()
    shift = int(mapping[2], 16) - int(mapping[1], 16) + int(address, 16) - int(offset, 16)
    samples = [int(it.split()[0], 16) for it in lines if SHIM in it and "MMAP" not in it]
    # A sample falls on the instruction after the slow one.
    addresses = "\n".join(hex(it + shift - 1) for it in samples)
    text = subprocess.check_output(["addr2line", "-aie", mapping[3]], input=addresses, text=True)
    places = (re.search(r"src/shim/(?:\.\./)?(.*):", it) for it in text.split("\n0x"))
    return Counter(place[1] for place in places if place)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    program = [sys.executable, str(HERE / "torch_loop.py")]
    commands = {"alone": (program, 1)}
    commands |= {it: ([sys.argv[1], "watch", "-q", "--marks", it, *program], 1) for it in TARGETS}
    groups = start(commands, WORKLOADS)
    for rounds in ROUNDS:
        print(rounds.split()[0])
        for name, (loop,) in groups.items():
            lines = sample(loop, rounds)
            samples = [it for it in lines if "MMAP" not in it]
            shim = sum(SHIM in it for it in samples) / len(samples)
            driver = sum(any(part in it for part in DRIVER) for it in samples) / len(samples)
            print(f"  {name}: {shim:.2%} in the shim, {driver:.1%} in the driver and the C library")
            for file, count in source_files(lines).most_common(MOST_FILES):
                print(f"    {count / len(samples):.2%} {file}")
    close(groups)


if __name__ == "__main__":
    main()
