"""One fault of each kind that shows in the calls alone: lifetimes.py faulty|corrected"""

import ctypes
import sys

from mpi4py import MPI

WORLD, SIZE = MPI.COMM_WORLD, 1000
faulty = sys.argv[1] == "faulty"
peer = 1 - WORLD.rank
inbox = bytearray(2 * SIZE)


def raw(owner, size=SIZE):
    """A buffer that does not keep its owner alive, as one that is made from a pointer does not."""
    return MPI.buffer.fromaddress(ctypes.addressof(ctypes.c_char.from_buffer(owner)), size)


message = bytearray(SIZE)
WORLD.Isend(message, peer).Free()  # mark: freed request
if faulty:
    del message
WORLD.Recv(inbox, peer)
WORLD.Barrier()

message = bytearray(SIZE)
persistent = WORLD.Send_init(raw(message), peer)
if faulty:
    del message  # mark: persistent
persistent.Start()
WORLD.Recv(inbox, peer)
persistent.Wait()
persistent.Free()

message = bytearray(SIZE)
WORLD.Sendrecv(raw(message, SIZE + 64 * faulty), peer, 0, inbox, peer)  # mark: overrun

window = MPI.Win.Create(raw(message), comm=WORLD)
if faulty:
    del message
window.Fence()
window.Get([inbox, 8, MPI.BYTE], peer)  # mark: access
window.Fence()
window.Free()

barrier = WORLD.Ibarrier()  # mark: barrier
WORLD.Barrier()
if not faulty:
    barrier.Wait()
