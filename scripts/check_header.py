"""Lists the calls of cuda.h and nccl.h that src/abi has not classified: check_header.py [FOLDER]

By default it reads the headers of the installed nvidia-cuda-runtime and nvidia-nccl-cu13 packages.
It exits 1 if a call is in neither the table nor a list of unwrapped calls, or if the table lacks a
version of one or has the wrong number of arguments.
"""

import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

ABI = Path(__file__).parents[1] / "src/abi"
INSTALLED = Path(sysconfig.get_path("purelib")) / "nvidia"
ROW = re.compile(r"^ +(\w+): \w+(.*);$", re.MULTILINE)
VERSION = re.compile(r"\((\d+), (\w+),")
PROTOTYPE = re.compile(r"CUDAAPI\s+(cu[A-Za-z0-9]+)\w*\s*\(")
TYPEDEF = re.compile(r"PFN_(cu[A-Za-z0-9]+)_v(\d+)\)\((.*?)\);", re.DOTALL)
NCCL_ROW = re.compile(r'= "(nccl\w+)": Nccl, \(1, (\w+),')
NCCL_PROTOTYPE = re.compile(r"\w[ *]+(nccl\w+)\(([^()]*)\);")


def without_comments(path: Path) -> str:
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def unwrapped(name: str) -> set[str]:
    return set(
        (ABI / "unwrapped.rs").read_text().split(f'{name}: &str = "')[1].split('"')[0].split()
    )


def count_of(parameters: str) -> int:
    return 0 if parameters.strip() in ("", "void") else parameters.count(",") + 1


def cuda_problems(include: Path) -> Iterator[str]:
    rows = ROW.findall((ABI / "table.rs").read_text())
    table = {f"cu{name}": dict(VERSION.findall(versions)) for name, versions in rows}
    names = set(PROTOTYPE.findall(without_comments(include / "cuda.h")))
    if not names:
        yield f"{include}/cuda.h declares no call"
    for name in sorted(names - table.keys() - unwrapped("HARMLESS")):
        yield f"{name} is not classified"
    for name, since, parameters in TYPEDEF.findall(without_comments(include / "cudaTypedefs.h")):
        versions = table.get(name)
        # The versions that came before the table's first are left alone.
        if not versions or int(since) < min(map(int, versions)):
            continue
        count = count_of(parameters)
        if since not in versions:
            yield f"{name} has a version since {since} that the table lacks"
        elif versions[since].isdigit() and int(versions[since]) != count:
            yield f"{name} takes {count} arguments since {since}, and not {versions[since]}"


def nccl_problems(include: Path) -> Iterator[str]:
    table, uncounted = (
        dict(NCCL_ROW.findall((ABI / "table.rs").read_text())),
        unwrapped("UNCOUNTED"),
    )
    calls = NCCL_PROTOTYPE.findall(without_comments(include / "nccl.h"))
    if not calls:
        yield f"{include}/nccl.h declares no call"
    for name, parameters in calls:
        if name not in table and name not in uncounted:
            yield f"{name} is not classified"
        elif table.get(name, "").isdigit() and int(table[name]) != count_of(parameters):
            yield f"{name} takes {count_of(parameters)} arguments, and not {table[name]}"


def main() -> int:
    cuda, nccl = (
        Path(sys.argv[1]) if sys.argv[1:] else INSTALLED / name / "include"
        for name in ("cu13", "nccl")
    )
    found = sorted({*cuda_problems(cuda), *nccl_problems(nccl)})
    print("\n".join(found) or "every call of cuda.h and nccl.h is classified")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
