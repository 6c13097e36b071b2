"""The "small" exchange of traffic.c, from Python."""

import time

from mpi4py import MPI

inbox, outbox = ([bytearray(64) for _ in range(6)] for _ in range(2))
best = float("inf")
for _trial in range(5):
    start = time.process_time_ns()
    for _step in range(1000):
        requests = [MPI.COMM_SELF.Irecv(buffer, 0, face) for face, buffer in enumerate(inbox)]
        requests += [MPI.COMM_SELF.Isend(buffer, 0, face) for face, buffer in enumerate(outbox)]
        MPI.Request.Waitall(requests)
    best = min(best, (time.process_time_ns() - start) / 13000)
print("result", best, 0)
