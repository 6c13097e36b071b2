"""transfer_engine.py faulty|corrected: Mooncake writes a block whose pages were discarded."""

import ctypes
import mmap
import os
import sys

from mooncake.engine import TransferEngine

LENGTH = 128 << 10
madvise = ctypes.CDLL(None).madvise
madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Node:
    def __init__(self):
        self.engine = TransferEngine()
        self.block = mmap.mmap(-1, LENGTH, mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.block))
        assert self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "rxe0") == 0
        self.register()

    def register(self):
        assert self.engine.register_memory(self.address, LENGTH) == 0  # mark: registration


source, target = Node(), Node()
if sys.argv[1] == "corrected":
    source.engine.unregister_memory(source.address)
madvise(source.address, LENGTH, mmap.MADV_DONTNEED)  # mark: release
if sys.argv[1] == "corrected":
    source.register()
source.block[:] = b"x" * LENGTH
name = f"127.0.0.1:{target.engine.get_rpc_port()}"
assert source.engine.transfer_sync_write(name, source.address, target.address, LENGTH) == 0
print("ok" if target.block[:] == source.block[:] else "CORRUPT", flush=True)
# The engine's threads take long to end.
os._exit(0)
