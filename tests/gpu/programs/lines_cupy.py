import cupy

x = cupy.arange(16)
for _ in range(20):
    x.get()  # get
    int(x.sum())  # int
    cupy.cuda.get_current_stream().synchronize()  # explicit
