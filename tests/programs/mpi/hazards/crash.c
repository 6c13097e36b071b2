/* Rank 0 dies of a bug that no rule knows, with two transfers open. Rank 1 is waiting for it. */
#include "cases.h"

#include <signal.h>

static bool crash(void)
{
    static char halo[LARGE], row[SMALL];
    MPI_Request sending, receiving;
    if (rank == 1) {
        MPI_Recv(row, SMALL, MPI_BYTE, 0, 0, WORLD, NO_STATUS);
        return MPI_Recv(row, SMALL, MPI_BYTE, 0, 0, WORLD, NO_STATUS);
    }
    MPI_Isend(halo, LARGE, MPI_BYTE, 1, 1, WORLD, &sending); /* mark: open send */
    MPI_Ssend(row, SMALL, MPI_BYTE, 1, 0, WORLD);            /* mark: finished send */
    MPI_Irecv(row, SMALL, MPI_BYTE, 1, 1, WORLD, &receiving); /* mark: open receive */
    signal(SIGSEGV, SIG_DFL);
    return raise(SIGSEGV);
}

MAIN(CASE(crash))
