"""Receives two messages into one buffer at once."""

from mpi4py import MPI

world = MPI.COMM_WORLD
peer = 1 - world.rank
inbox = bytearray(4096)
first = world.Irecv(inbox, peer, tag=0)
second = world.Irecv(inbox, peer, tag=1)  # mark: second
for tag in range(2):
    world.Send(bytes(4096), peer, tag=tag)
MPI.Request.Waitall([first, second])
