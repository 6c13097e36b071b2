"""NumPy arrays that are freed under a send, and one that is kept."""

import numpy as np
from mpi4py import MPI

SELF = MPI.COMM_SELF
field, inbox = np.ones(200), np.empty(200)

SELF.Isend(field * 2, 0)  # mark: temporary
SELF.Recv(inbox, 0)

named = field * 3
SELF.Isend(named, 0)
del named  # mark: named
SELF.Recv(inbox, 0)

request = SELF.Isend(field * 4, 0)
SELF.Recv(inbox, 0)
request.Wait()
