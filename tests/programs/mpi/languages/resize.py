"""As resize.cc. Python loads MPI and CUDA late, and keeps their symbols local."""

import ctypes
from array import array

from mpi4py import MPI

COUNT = 1 << 18
WORLD = MPI.COMM_WORLD
cudart = ctypes.CDLL("libcudart.so", mode=ctypes.RTLD_LOCAL)


def exchange(peer: int, value: int) -> int:
    outgoing, address = array("i", [value]) * COUNT, ctypes.c_void_p()
    cudart.cudaHostAlloc(ctypes.byref(address), ctypes.c_size_t(4 * COUNT), 0)  # mark: allocate
    incoming = (ctypes.c_int * COUNT).from_address(address.value)
    request = WORLD.Irecv([incoming, MPI.INT], peer)  # mark: receive
    WORLD.Send(outgoing, peer)  # mark: send
    request.Wait()
    last = incoming[-1]
    cudart.cudaFreeHost(address)  # mark: release
    return last


total = array("i", [exchange(1 - WORLD.rank, 1) + exchange(1 - WORLD.rank, 2)])
WORLD.Allreduce(MPI.IN_PLACE, total)  # mark: sum
WORLD.Allreduce(MPI.IN_PLACE, total)  # mark: sum again
if WORLD.rank == 0:
    print("total", total[0])
