"""Times `check` on this machine's GPUs: time_check.py BINARY RUNS FOLDER [OPTION...]

FOLDER keeps every report, for `compare`. Exits 1 if a run has a finding, or takes over a second.
"""

import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

TARGET_S = 1.0


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    binary, runs, folder, *options = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    seconds = []
    verdicts: Counter[str] = Counter()
    findings: Counter[str] = Counter()
    for run in range(int(runs)):
        began = time.perf_counter()
        command = [binary, "check", "--json", *options]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
        seconds.append(time.perf_counter() - began)
        Path(folder, f"{run}.json").write_bytes(output)
        report = json.loads(output)
        verdicts[report["verdict"]] += 1
        findings.update(finding["kind"] for finding in report["findings"])

    print(f"on {', '.join(device['name'] for device in report['devices']) or 'no GPU'}")
    print(f"verdicts {dict(verdicts)}, findings {dict(findings)}")
    median = statistics.median(seconds)
    print(f"seconds: min {min(seconds):.3f}, median {median:.3f}, max {max(seconds):.3f}")
    sys.exit(set(verdicts) != {"pass"} or bool(findings) or max(seconds) > TARGET_S)


if __name__ == "__main__":
    main()
