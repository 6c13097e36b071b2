"""Allocates pinned memory with PyTorch, copies through it and releases it."""

from mpi4py import MPI  # isort: skip

import torch

COUNT = 1 << 20

host = torch.empty(COUNT, dtype=torch.int32, pin_memory=True)  # mark: allocate
host.copy_(torch.arange(COUNT))
device = host.to("cuda", non_blocking=True)  # mark: upload
host.copy_(device * 2, non_blocking=True)
torch.cuda.synchronize()
checksum = int(host.sum())

# A dropped tensor only goes back to PyTorch's cache of pinned blocks.
del host
torch._C._host_emptyCache()  # mark: free
print(f"torch checksum {MPI.COMM_WORLD.allreduce(checksum)}")
