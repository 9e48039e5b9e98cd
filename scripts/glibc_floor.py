"""Fails if a wheel or a binary needs a newer glibc than given: glibc_floor.py VERSION FILE

A wheel audit sees only the binary. This also reads the libraries that are embedded in it.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# A 64-bit little-endian ELF header, of a shared object or a position-independent program.
ELF = re.compile(rb"\x7fELF\x02\x01\x01.{9}\x03\x00", re.DOTALL)
# The simulated driver, and the library that `watch` preloads.
EMBEDDED = 2

Version = tuple[int, ...]


def parse(text: str) -> Version:
    return tuple(int(part) for part in text.split("."))


def binary_in(path: Path) -> bytes:
    if path.suffix != ".whl":
        return path.read_bytes()
    with zipfile.ZipFile(path) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("/scripts/gpu-streamdiag"))
        return wheel.read(name)


def inspect(image: bytes) -> tuple[str, str]:
    """An ELF image's name, and the newest glibc whose symbols it asks for."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(image)
        file.flush()
        command = ["readelf", "--wide", "--dynamic", "--version-info", file.name]
        listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    soname = re.search(r"\(SONAME\).*\[(.*)\]", listing)
    versions: list[str] = re.findall(r"Name: GLIBC_([\d.]+)", listing)
    return f"embedded {soname[1]}" if soname else "the binary", max(versions, key=parse)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    limit, binary = sys.argv[1], binary_in(Path(sys.argv[2]))
    floors = [inspect(binary[header.start() :]) for header in ELF.finditer(binary)]
    for name, floor in floors:
        print(f"{name} needs glibc {floor}")
    if len(floors) <= EMBEDDED:
        sys.exit("an embedded library was not found")
    if any(parse(floor) > parse(limit) for _, floor in floors):
        sys.exit(f"that is newer than glibc {limit}")


if __name__ == "__main__":
    main()
