"""A forked child allocates through the CUDA runtime."""

import os

import cupy

cupy.ones(3)
if os.fork() == 0:
    try:
        cupy.cuda.runtime.malloc(100)  # the culprit
    finally:
        os._exit(0)
os.wait()
