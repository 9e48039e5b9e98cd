"""Lists the calls of cuda.h that src/abi has not classified: check_header.py [INCLUDE_FOLDER]

By default it reads the header of the installed nvidia-cuda-runtime package. It exits 1 if a call
is in neither the table nor the list of unwrapped calls, or if the table lacks a version of one.
"""

import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

ABI = Path(__file__).parents[1] / "src/abi"
INSTALLED = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/include"
ROW = re.compile(r"^ +(\w+): \w+(.*);$", re.MULTILINE)
VERSION = re.compile(r"\((\d+), (\w+),")
PROTOTYPE = re.compile(r"CUDAAPI\s+(cu[A-Za-z0-9]+)\w*\s*\(")
TYPEDEF = re.compile(r"PFN_(cu[A-Za-z0-9]+)_v(\d+)\)\((.*?)\);", re.DOTALL)


def without_comments(path: Path) -> str:
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def problems(include: Path) -> Iterator[str]:
    rows = ROW.findall((ABI / "table.rs").read_text())
    table = {f"cu{name}": dict(VERSION.findall(versions)) for name, versions in rows}
    harmless = (ABI / "unwrapped.rs").read_text().split('HARMLESS: &str = "')[1].split('"')[0]
    names = set(PROTOTYPE.findall(without_comments(include / "cuda.h")))
    if not names:
        yield f"{include}/cuda.h declares no call"
    for name in sorted(names - table.keys() - set(harmless.split())):
        yield f"{name} is not classified"
    for name, since, parameters in TYPEDEF.findall(without_comments(include / "cudaTypedefs.h")):
        versions = table.get(name)
        # The versions that came before the table's first are left alone.
        if not versions or int(since) < min(map(int, versions)):
            continue
        count = 0 if parameters.strip() in ("", "void") else parameters.count(",") + 1
        if since not in versions:
            yield f"{name} has a version since {since} that the table lacks"
        elif versions[since].isdigit() and int(versions[since]) != count:
            yield f"{name} takes {count} arguments since {since}, and not {versions[since]}"


def main() -> int:
    found = sorted(set(problems(Path(sys.argv[1]) if sys.argv[1:] else INSTALLED)))
    print("\n".join(found) or "every call of cuda.h is classified")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
