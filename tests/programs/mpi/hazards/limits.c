/* Correct programs that go past what can be followed of stacks, heap blocks and freed requests. */
#include "cases.h"

static int inbox;

static __attribute__((noinline)) void exchange_at_depth(int *value, int depth)
{
    volatile int left = depth;
    MPI_Request request;
    if (depth == 0) {
        MPI_Isend(value, 1, MPI_INT, peer, 0, WORLD, &request);
        MPI_Recv(&inbox, 1, MPI_INT, peer, 0, WORLD, NO_STATUS);
        MPI_Wait(&request, NO_STATUS);
    } else {
        exchange_at_depth(value, depth - 1);
    }
    left = left - 1;
}

static bool deep_stack(void)
{
    int value = rank;
    exchange_at_depth(&value, 2000);
    return inbox != peer;
}

static bool many_blocks(void)
{
    char *first = filled(SMALL, rank);
    for (int i = 0; i < 400000; i++)
        *(volatile char *)malloc(1) = 0;
    MPI_Sendrecv_replace(first, SMALL, MPI_BYTE, peer, 0, peer, 0, WORLD, NO_STATUS);
    return differs(first, SMALL, peer);
}

static bool many_freed_requests(void)
{
    for (int i = 0; i < 5000; i++) {
        MPI_Request request;
        if (rank == 0) {
            MPI_Isend(&peer, 1, MPI_INT, 1, 0, WORLD, &request);
            MPI_Request_free(&request);
        } else {
            MPI_Recv(&inbox, 1, MPI_INT, 0, 0, WORLD, NO_STATUS);
        }
    }
    return rank == 1 && inbox != 1;
}

MAIN(CASE(deep_stack), CASE(many_blocks), CASE(many_freed_requests))
