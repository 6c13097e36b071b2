"""Allocates pinned memory with JAX, copies through it and releases it."""

from mpi4py import MPI  # isort: skip

import gc
import os

import jax
import jax.extend.backend
import numpy as np
from jax.sharding import SingleDeviceSharding

COUNT = 1 << 20


def checksum_through_pinned_memory():
    gpu = jax.devices("gpu")[0]
    pinned = SingleDeviceSharding(gpu, memory_kind="pinned_host")
    on_gpu = SingleDeviceSharding(gpu, memory_kind="device")
    host = jax.device_put(np.arange(COUNT, dtype=np.int32) * 2, pinned)
    host = jax.device_put(jax.device_put(host, on_gpu), pinned)
    return int(np.asarray(host).sum())


# By default the first rank would take most of the device's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
checksum = checksum_through_pinned_memory()

# XLA keeps its pinned arena for as long as the backend lives.
jax.extend.backend.clear_backends()
gc.collect()
print(f"jax checksum {MPI.COMM_WORLD.allreduce(checksum)}")
