"""As early.f90, beside Python's own handler of SIGSEGV. The variant `crash` ends in a real one."""

import ctypes
import faulthandler
import resource
import sys
from array import array

from mpi4py import MPI

COUNT = 1 << 16
WORLD = MPI.COMM_WORLD
IS_FAULTY = sys.argv[1] == "faulty"


def meet_and_wait(request: MPI.Request, is_due: bool) -> None:
    if is_due:
        WORLD.Barrier()
        request.Wait()


def load() -> bool:
    field = array("i", [WORLD.rank]) * COUNT
    if WORLD.rank == 1:
        WORLD.Barrier()
        WORLD.Send(field, 0)
        return False
    request = WORLD.Irecv(field, 1)  # mark: load transfer
    if sys.argv[1] == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    meet_and_wait(request, not IS_FAULTY)
    seen = field[COUNT // 2]  # mark: load access
    meet_and_wait(request, IS_FAULTY)
    return seen != 1


def store() -> bool:
    field = array("i", [1]) * COUNT
    if WORLD.rank == 1:
        WORLD.Barrier()
        WORLD.Recv(field, 0)
        return field.count(1) != COUNT
    request = WORLD.Isend(field, 1)  # mark: store transfer
    meet_and_wait(request, not IS_FAULTY)
    field[COUNT // 2] = 7  # mark: store access
    meet_and_wait(request, IS_FAULTY)
    return False


faulthandler.enable()
for case in (load, store):
    is_wrong = WORLD.allreduce(case(), MPI.LOR)
    if WORLD.rank == 0:
        print(case.__name__, "WRONG" if is_wrong else "ok")
