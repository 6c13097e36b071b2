/* Makes the tracer forget a buffer in the middle of a registration over it. On mock_verbs.c.
 *
 *   mpirun -n 1 ./crowded_watches RELEASED
 *
 * RELEASED buffers are transferred and unmapped, which fills the tracer's list of such buffers.
 * Others take all the page witnesses, and lose their pages unseen. A registration then needs a
 * witness; the one that it evicts reveals a release, which pushes the oldest buffer off the list.
 * Last comes a send through a stale registration, to show that tracing has gone on.
 */
#define _GNU_SOURCE
#include "../mpi/pages.h"
#include "mock_verbs.h"

/* A small buffer gets no witness until it is registered. */
enum { SMALL = 8 << 10, LARGE = 16 << 10, MORE_THAN_WITNESSES = 100 };

static char *transferred(char *address, int length)
{
    static char target[LARGE];
    memset(map_at(address, length), 1, length);
    MPI_Sendrecv(address, length, MPI_BYTE, 0, 0, target, length, MPI_BYTE, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
    return address;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    NEED(argc == 2);
    char *witnessed = address_for_case(0), *row = address_for_case(1);
    for (int i = 0; i < MORE_THAN_WITNESSES; i++)
        transferred(witnessed + i * LARGE, LARGE);

    /* The oldest released buffer lies between two live ones. */
    char *oldest = row + SMALL;
    for (int i = 0; i < 3; i++)
        transferred(row + i * SMALL, SMALL);
    NEED(munmap(oldest, SMALL) == 0);
    for (long i = 1; i < atol(argv[1]); i++)
        NEED(munmap(transferred(address_for_case(2) + i * SMALL, SMALL), SMALL) == 0);
    NEED(!raw_syscall(SYS_madvise, witnessed, MORE_THAN_WITNESSES * LARGE, MADV_DONTNEED, 0, 0));

    map_at(oldest, SMALL);
    struct ibv_mr *region = ibv_reg_mr(NULL, row, 3 * SMALL, 0); /* mark: registration */
    NEED(madvise(row, SMALL, MADV_DONTNEED) == 0);               /* mark: release */
    NEED(mock_send(region, row, SMALL) == 0 && ibv_dereg_mr(region) == 0);
    MPI_Finalize();
    return 0;
}
