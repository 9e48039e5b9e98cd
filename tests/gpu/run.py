"""Runs the GPU tests against a built binary: run.py BINARY [PATTERN...]

Exits 0 if they passed, 1 if any failed, and 3 if there is no GPU to run them on.
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

NOT_RUN = 3


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    binary = Path(sys.argv[1]).resolve()
    if not binary.is_file():
        sys.exit(f"{binary} does not exist; build it with: cargo build --release")
    os.environ["GPU_STREAMDIAG"] = str(binary)

    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in sys.argv[2:]] or None
    suite = loader.discover(str(Path(__file__).parent))
    if suite.countTestCases() == 0:
        sys.exit("no test matches")

    info = subprocess.run([binary, "info"], capture_output=True, text=True, check=False)
    if info.returncode == NOT_RUN:
        print(info.stdout)
        print(f"NOT RUN: {suite.countTestCases()} GPU tests, for want of a usable GPU")
        return NOT_RUN
    return 0 if unittest.TextTestRunner(verbosity=2).run(suite).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
