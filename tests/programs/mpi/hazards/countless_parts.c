/* A receive into more small blocks than can be followed, of which the last is freed. */
#include "cases.h"

enum { NODES = 10000 };

static bool last_node(void)
{
    static MPI_Aint places[NODES];
    static int lengths[NODES];
    for (int node = 0; node < NODES; node++)
        lengths[node] = 8 + node % 2 * 8, places[node] = (MPI_Aint)malloc(lengths[node]);
    MPI_Datatype list;
    MPI_Type_create_hindexed(NODES, lengths, places, MPI_BYTE, &list);
    MPI_Type_commit(&list);
    MPI_Request request;
    MPI_Irecv(MPI_BOTTOM, 1, list, peer, 0, WORLD, &request);
    MPI_Cancel(&request);
    complete_unless_faulty(&request);
    free((void *)places[NODES - 1]);
    complete_if_faulty(&request);
    return false;
}

MAIN(CASE(last_node))
