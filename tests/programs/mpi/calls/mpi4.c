/* The point-to-point calls that MPI 4 added. */
#include "expect.h"

#define PARTITIONS 2

static void partitioned(void)
{
    MPI_Request send, receive;
    int *out = source(PARTITIONS * COUNT, rank);
    ANNOUNCED(ROUNDS, MPI_Psend_init, out, PARTITIONS, COUNT, MPI_INT, next, 0, WORLD,
              MPI_INFO_NULL, &send);
    int *in = target(PARTITIONS * COUNT);
    ANNOUNCED(ROUNDS, MPI_Precv_init, in, PARTITIONS, COUNT, MPI_INT, previous, 0, WORLD,
              MPI_INFO_NULL, &receive);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Start(&receive);
        MPI_Start(&send);
        for (int partition = 0; partition < PARTITIONS; partition++)
            MPI_Pready(partition, send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        NEED(all_equal(in, PARTITIONS * COUNT, previous));
    }
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
}

static void send_and_receive(void)
{
    MPI_Request request;
    int *out = source(COUNT, rank), *in = target(COUNT);
    CALL(MPI_Isendrecv, out, COUNT, MPI_INT, next, 0, in, COUNT, MPI_INT, previous, 0, WORLD,
         &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, previous));

    int *both = writes(filled(COUNT, rank), COUNT);
    CALL(MPI_Isendrecv_replace, both, COUNT, MPI_INT, next, 0, previous, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    NEED(all_equal(both, COUNT, previous));
}

void make_calls(void)
{
    if (nonblocking)
        send_and_receive();
    else
        partitioned();
}
