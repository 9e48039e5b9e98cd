"""Prints the PTX for a CUDA C file, compiled by the NVRTC of the running Python."""

import ctypes
import sys
import sysconfig
from pathlib import Path

# Volta is the oldest supported GPU; the driver compiles this PTX for any later one.
ARCHITECTURE = b"--gpu-architecture=compute_70"


def load_nvrtc() -> ctypes.CDLL:
    """Loads NVRTC from the nvidia-cuda-nvrtc-cu11 wheel."""
    folder = Path(sysconfig.get_path("purelib")) / "nvidia" / "cuda_nvrtc" / "lib"
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.11.7"), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(folder / "libnvrtc.so.11.2"))


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    """Returns a compiled program's `PTX` or `ProgramLog`."""
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_ptx(source: Path) -> str:
    """Compiles `source`, or exits with the compiler's messages."""
    nvrtc = load_nvrtc()
    program = ctypes.c_void_p()
    code, name = source.read_bytes(), source.name.encode()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, name, 0, None, None):
        sys.exit(f"NVRTC did not accept {source}")
    if nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(ARCHITECTURE)):
        sys.exit(fetch(nvrtc, program, "ProgramLog"))
    return fetch(nvrtc, program, "PTX")


if __name__ == "__main__":
    sys.stdout.write(compile_ptx(Path(sys.argv[1])))
