"""Prints the evidence of a `watch` report as compact JSON, with no path of the machine it ran on.

record_evidence.py REPORT CHECKOUT > tests/recorded/NAME.json
"""

import json
import re
import sys
from pathlib import Path

# Each pattern matches at the start of a path. Paths of the system, under /usr, are kept.
NEUTRAL = [
    (r"/tmp/tmp\w+/", "/build/"),
    (r"/tmp/", "/build/"),
    (r'/[^" ]*/\.?venv/', "/venv/"),
    # The folders in which libraries were compiled.
    (r"/(?!(?:usr|lib|lib64|build|venv|project)/)[\w.-]+/", "/src/"),
]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    path, checkout = sys.argv[1:]
    report = json.loads(Path(path).read_text())
    evidence = report["measurements"].get("evidence")
    if report["simulated"] or not evidence:
        sys.exit(f"{path} has no evidence from a real GPU")
    text = json.dumps(evidence, separators=(",", ":"))
    for pattern, neutral in [(re.escape(checkout.rstrip("/") + "/"), "/project/"), *NEUTRAL]:
        text = re.sub(f'(?<=[" ]){pattern}', neutral, text)
    print(text)


if __name__ == "__main__":
    main()
