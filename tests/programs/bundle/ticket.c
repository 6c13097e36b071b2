/* Frees a buffer that is being sent, and gives another one new pages between two messages. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SMALL = 4096, LARGE = 1 << 20 };

static char inbox[LARGE];

static inline __attribute__((always_inline)) void discard(char *halo)
{
    free(halo); /* mark: free */
}

static void exchange(char *buffer, int peer)
{
    memset(buffer, 1, LARGE);
    MPI_Sendrecv(buffer, LARGE, MPI_CHAR, peer, 1, inbox, LARGE, MPI_CHAR, peer, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    MPI_Request request;
    char *halo = calloc(1, SMALL);
    MPI_Isend(halo, SMALL, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, &request);
    discard(halo);
    MPI_Recv(inbox, SMALL, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *field = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    exchange(field, 1 - rank);
    field = mmap(field, LARGE, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0);
    exchange(field, 1 - rank);
    return MPI_Finalize();
}
