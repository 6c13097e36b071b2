"""The plain loop of calls.c, through mpi4py."""

import time

from mpi4py import MPI

ITERATIONS = 10_000


def nanoseconds_per_call() -> float:
    world, sent, received = MPI.COMM_WORLD, bytearray(8), bytearray(8)
    start = time.thread_time_ns()
    for _ in range(ITERATIONS):
        MPI.Request.Waitall([world.Irecv(received, 0), world.Isend(sent, 0)])
    return (time.thread_time_ns() - start) / (3 * ITERATIONS)


print("result", min(nanoseconds_per_call() for _ in range(10)), 0)
