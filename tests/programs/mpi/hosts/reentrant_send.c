/* A PMPI tool whose MPI_Send a signal handler may call, as no real library's may. It sends nothing,
 * and adds up the messages' first bytes by tag. */
#include <mpi.h>

volatile long sum_by_tag[2];

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm)
{
    (void)count, (void)type, (void)to, (void)comm;
    sum_by_tag[tag] += *(const char *)buffer;
    return MPI_SUCCESS;
}
