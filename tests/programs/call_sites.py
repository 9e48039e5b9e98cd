"""Fails a driver call from awkward places, and prints the stack that Python itself has for each."""

import asyncio
import json
import sys
import threading
from ctypes import c_uint64

from driver import Gpu, cuda

gpu = Gpu()
stacks = []


def fail():
    frame, stack = sys._getframe(1), []
    while frame:
        stack.append([frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name])
        frame = frame.f_back
    stacks.append(stack)
    cuda.cuMemFree_v2(c_uint64(8))  # fails


def generator():
    for _ in range(2):
        yield fail()
        yield from (fail() for _ in range(1))


async def coroutine():
    await asyncio.sleep(0)
    fail()


class Object:
    def __init__(self, fails):
        if fails:
            fail()


def specialized():
    """By the last round the interpreter has rewritten this, in 3.14t in the thread's own copy."""
    gpu.enter()
    for number in range(5000):
        Object(number == 4999)


def run(source, file):
    exec(compile(source, file, "exec"), {"fail": fail})


list(generator())
asyncio.run(coroutine())
threads = [threading.Thread(target=specialized) for _ in range(3)]
for thread in threads:
    thread.start()
specialized()
for thread in threads:
    thread.join()

for name in ["café", "模型", "𠮷"]:
    run(f"def {name}():\n    fail()\n{name}()", f"/work/{name}.py")
run("x = 1\n" * 300 + "\n" * 1000 + "fail(\n)", "/work/long.py")

# Each is freed before the next is compiled, which then takes its addresses.
for number in range(10, 30):
    run("fail()", f"/work/{number}/generated.py")
    run("x = 1\n" * 4 + "\n" * number + "fail()", "/work/moved.py")
    run(f"def f{number}(): fail()\nglobals().pop('f{number}')()", "/work/renamed.py")

json.dump(stacks, sys.stdout)
