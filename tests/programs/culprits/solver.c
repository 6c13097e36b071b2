/* A library with a bug in solver_solve, and three calls that its user can put in the wrong order. */
#include <mpi.h>
#include <stdlib.h>

static MPI_Request request;
static char *edge, inbox[256];

__attribute__((noinline)) void solver_begin(void)
{
    edge = calloc(1, sizeof inbox);
    MPI_Isend(edge, sizeof inbox, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
}

__attribute__((noinline)) void solver_destroy(void)
{
    free(edge);
}

__attribute__((noinline)) void solver_end(void)
{
    MPI_Recv(inbox, sizeof inbox, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

void solver_solve(void)
{
    solver_begin();
    solver_destroy();
    solver_end();
}
