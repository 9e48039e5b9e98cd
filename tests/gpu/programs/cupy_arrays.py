"""Kernels, copies, a capture and host functions. It prints what it computed."""

import cupy

done = []
with cupy.cuda.Stream(non_blocking=True) as stream:
    x = cupy.arange(1 << 16, dtype=cupy.float64)
    for step in range(100):
        x = cupy.sqrt(x + step)
        stream.launch_host_func(done.append, step)
    x += 1
    stream.begin_capture()
    x += 1
    graph = stream.end_capture()
    for _ in range(10):
        graph.launch()
    stream.synchronize()
    print(float(x.sum()), sum(done))
