/* Throws from an error handler, so that the exception unwinds through a hooked MPI call. */
#include <mpi.h>

#include <cstdio>

static void raise_error(MPI_Comm *, int *error, ...)
{
    throw *error;
}

int main()
{
    MPI_Init(nullptr, nullptr);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(raise_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    int value = 0, no_such_rank = 99;
    try {
        MPI_Send(&value, 1, MPI_INT, no_such_rank, 0, MPI_COMM_WORLD);
    } catch (int) {
        std::puts("caught");
    }
    return MPI_Finalize();
}
