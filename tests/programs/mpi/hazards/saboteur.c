/* A PMPI tool that stands for a faulty network: on request it flips one bit of a message. */
#include "saboteur.h"

#include <mpi.h>
#include <stdlib.h>

static _Thread_local bool is_armed;

void damage_next_message(bool wanted)
{
    is_armed = wanted;
}

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm)
{
    if (!is_armed)
        return PMPI_Send(buffer, count, type, to, tag, comm);
    is_armed = false;
    int room, size = 0;
    PMPI_Pack_size(count, type, comm, &room);
    char *packed = malloc(room);
    PMPI_Pack(buffer, count, type, packed, room, &size, comm);
    packed[size - 1] ^= 1;
    int result = PMPI_Send(packed, size, MPI_PACKED, to, tag, comm);
    free(packed);
    return result;
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
             MPI_Status *status)
{
    int result = PMPI_Recv(buffer, count, type, from, tag, comm, status);
    *(char *)buffer ^= is_armed;
    is_armed = false;
    return result;
}
