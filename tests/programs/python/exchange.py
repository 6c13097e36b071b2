"""Resizes a pinned buffer between MPI messages. MPI and the driver are loaded late and locally.

Usage: exchange.py DIR, where DIR holds staging.py.
"""

import sys

from mpi4py import MPI

sys.path.insert(0, sys.argv[1])
import staging

LENGTH = 4 << 20
world = MPI.COMM_WORLD
peer = 1 - world.rank
inbox = bytearray(LENGTH)


def exchange(buffer):
    request = world.Isend(buffer, peer)  # mark: send
    world.Recv(inbox, peer)
    request.Wait()


buffer = staging.allocate(LENGTH)  # mark: allocate
exchange(buffer)
staging.free(buffer)  # mark: free
buffer = staging.allocate(LENGTH)  # mark: allocate-again
exchange(buffer)
staging.free(buffer)

for buffer in (bytearray(64), inbox):
    world.Bcast(buffer)  # mark: broadcast
    for _ in range(50):
        world.Bcast(buffer)  # mark: broadcast-again
