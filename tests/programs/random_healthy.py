"""Checks that `watch` leaves seeded, correct programs as they are.

    random_healthy.py BINARY COUNT [--simulate]

Each runs alone and under `watch --hang-timeout 2 --kill-on-hang`. It must give the same output
and status, and there must be no error finding. The simulated driver aborts on any dead handle.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SIDE_BY_SIDE = 6


def run(command, environment):
    process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    return process.returncode, process.stdout, process.stderr


def fault_of(binary, folder, seed, environment):
    program = [f"{folder}/program", ROOT / "kernels/streamdiag.ptx", str(seed)]
    report = Path(f"{folder}/{seed}.json")
    marks = "all" if seed % 4 == 0 else "auto"
    options = f"-q --hang-timeout 2 --kill-on-hang --marks {marks} -o {report} --".split()
    alone = run(program, environment)
    watched = run([binary, "watch", *options, *program], environment)
    if alone[0] != 0 or watched[:2] != alone[:2]:
        return f"seed {seed}: alone {alone}, and watched {watched}"
    findings = json.loads(report.read_text())["findings"]
    errors = [
        each for each in findings if each["severity"] == "error" or each["kind"] == "incomplete"
    ]
    return f"seed {seed}: {errors[0]['message']}" if errors else None


def main():
    binary, count, *simulate = sys.argv[1:]
    environment = dict(os.environ)
    if simulate:
        _, path, _ = run([binary, "watch", "--simulate", "printenv", "LD_LIBRARY_PATH"], None)
        environment |= {"LD_LIBRARY_PATH": path.strip(), "GPU_STREAMDIAG_SIM_STRICT": "1"}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        source = ROOT / "tests/programs/random_healthy.c"
        flags = ["-std=gnu11", "-g", "-pthread", "-ldl"]
        subprocess.run(["cc", source, "-o", f"{folder}/program", *flags], check=True)
        faults = pool.map(
            lambda seed: fault_of(binary, folder, seed, environment), range(int(count))
        )
        faults = [fault for fault in faults if fault]
    print(*faults, f"{int(count) - len(faults)} of {count} ran as they do alone", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
