"""How much of a core `watch` itself uses, helpers included. It exits 1 on a miss.

Each process of the job runs the training step that the host limits.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from loops import HERE

# The most of a core, by the number of processes.
TARGETS = {1: 0.01, 8: 0.04}


def own_seconds(watch: int) -> float:
    """The processor time of `watch` and of its children, but for the job's shell."""
    lists = Path(f"/proc/{watch}/task").glob("*/children")
    pids = [watch, *(int(pid) for children in lists for pid in children.read_text().split())]
    total_ns = 0
    for pid in pids:
        with suppress(OSError):
            if Path(f"/proc/{pid}/exe").samefile(f"/proc/{watch}/exe"):
                threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
                total_ns += sum(int(thread.read_text().split()[0]) for thread in threads)
    return total_ns / 1e9


def null_loop(folder: str) -> str:
    """Builds a loop that launches as often as that step, on a driver whose calls do nothing."""
    compiler = ["cc", "-std=gnu11", "-O2", "-g", "-o"]
    driver = ["libcuda.so.1", "-shared", "-fPIC", str(HERE / "null_driver.c")]
    for words in [driver, ["loop", str(HERE / "step_loop.c"), "-pthread", "-ldl"]]:
        subprocess.run(compiler + words, cwd=folder, check=True)
    return shlex.join(["env", f"LD_LIBRARY_PATH={folder}", f"{folder}/loop"])


def torch_loop() -> str:
    loop = shlex.join([sys.executable, str(HERE / "torch_loop.py")])
    return f"printf 'host-limited 50 on\\nhost-limited 1000000 on\\n' | {loop}"


def measure(binary: str, loop: str, processes: int, seconds: float) -> float:
    # Each process prints a line once it has warmed up, and then runs until it is killed.
    job = f"{loop} & " * processes
    command = [binary, "watch", "--quiet", "--", "sh", "-c", job + "wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as watch:
        try:
            if not watch.stdout or not all(watch.stdout.readline() for _ in range(processes)):
                raise RuntimeError("the job has ended")
            time.sleep(1)
            before = own_seconds(watch.pid)
            time.sleep(seconds)
            return (own_seconds(watch.pid) - before) / seconds
        finally:
            os.killpg(watch.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--processes", type=int, nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--null-driver", action="store_true", help="measure with no GPU")
    options = parser.parse_args()
    is_met = True
    with tempfile.TemporaryDirectory() as folder:
        loop = null_loop(folder) if options.null_driver else torch_loop()
        for processes in options.processes:
            share = measure(options.binary, loop, processes, options.seconds)
            where = ", with no GPU" if options.null_driver else ""
            print(f"{processes} in the job: {share:.2%} of a core{where}", flush=True)
            is_met &= share <= TARGETS[processes]
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
