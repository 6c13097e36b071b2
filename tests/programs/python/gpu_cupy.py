"""Allocates pinned memory with CuPy, copies through it and releases it."""

from mpi4py import MPI  # isort: skip

import cupy
import cupyx
import numpy as np

COUNT = 1 << 20

host = cupyx.empty_pinned(COUNT, dtype=np.int32)  # mark: allocate
host[:] = np.arange(COUNT)
device = cupy.empty(COUNT, dtype=np.int32)
device.set(host)  # mark: upload
(device * 2).get(out=host)
checksum = int(host.sum())

# A dropped array only goes back to CuPy's pool of pinned blocks.
del host
cupy.get_default_pinned_memory_pool().free_all_blocks()  # mark: free
print(f"cupy checksum {MPI.COMM_WORLD.allreduce(checksum)}")
