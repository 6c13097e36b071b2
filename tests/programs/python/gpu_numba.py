"""Allocates pinned memory with Numba, copies through it and releases it."""

from mpi4py import MPI  # isort: skip

import gc

import numpy as np
from numba import cuda

COUNT = 1 << 20

host = cuda.pinned_array(COUNT, dtype=np.int32)
host[:] = np.arange(COUNT) * 2
device = cuda.to_device(host)
host[:] = 0
device.copy_to_host(host)
checksum = int(host.sum())

# Numba queues its frees and makes them in batches.
del host
gc.collect()
cuda.current_context().memory_manager.deallocations.clear()
print(f"numba checksum {MPI.COMM_WORLD.allreduce(checksum)}")
