"""Kernels on several streams, in good order, with `cupy`, `jax` or `numba`."""

import os
import sys

import numpy as np

COUNT = 1 << 18


def with_cupy():
    import cupy

    first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    total = 0
    for step in range(20):
        with first:
            values = cupy.arange(COUNT) * step % 1001
            ready = first.record()
        with second:
            second.wait_event(ready)
            total += int(cupy.sort(values).cumsum()[COUNT // 2])
    return total


def with_jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    step = jax.jit(lambda grid: (jax.numpy.roll(grid, 1, 0) * 3 + grid.T) % 1001)
    grid = jax.numpy.arange(COUNT).reshape(512, 512)
    for turn in range(20):
        grid = step(grid + jax.device_put(np.full((512, 512), turn, np.int32)))
    return int(grid.sum())


def with_numba():
    # Numba's CUDA compiler still uses this old name, which NumPy has dropped.
    np.row_stack = np.vstack
    from numba import cuda

    @cuda.jit
    def add_index(values):
        values[cuda.grid(1)] += cuda.grid(1)

    host = cuda.pinned_array((2, COUNT), dtype=np.int64)
    host[:] = 1
    streams = [cuda.stream(), cuda.stream()]
    rows = [cuda.device_array(COUNT, np.int64) for _ in streams]
    for _ in range(10):
        for half, row, stream in zip(host, rows, streams, strict=True):
            row.copy_to_device(half, stream=stream)
            add_index[COUNT // 256, 256, stream](row)
            row.copy_to_host(half, stream=stream)
    cuda.synchronize()
    return int(host.sum())


print("result", {"cupy": with_cupy, "jax": with_jax, "numba": with_numba}[sys.argv[1]]())
