/* Persistent requests in every send mode. A buffer is announced under the call that names it. */
#include "expect.h"

static void start(MPI_Request *request)
{
    if (nonblocking)
        MPI_Startall(1, request);
    else
        MPI_Start(request);
}

static void pass_round_ring(MPI_Request send, int *out)
{
    MPI_Request receive;
    int *in = target(COUNT);
    CALL_FOR_ROUNDS(MPI_Recv_init, in, COUNT, MPI_INT, previous, 0, WORLD, &receive);
    for (int round = 0; round < ROUNDS; round++) {
        out[0] = rank + round;
        start(&receive);
        MPI_Barrier(WORLD); /* the ready mode needs the receive posted */
        start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        NEED(in[0] == previous + round);
    }
    /* Waiting for an inactive request is allowed, and completes nothing. */
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
}

#define USE_SEND_MODE(init)                                                                   \
    do {                                                                                      \
        MPI_Request send;                                                                     \
        int *out = source(COUNT, rank);                                                       \
        CALL_FOR_ROUNDS(init, out, COUNT, MPI_INT, next, 0, WORLD, &send);                    \
        pass_round_ring(send, out);                                                           \
    } while (0)

void make_calls(void)
{
    USE_SEND_MODE(MPI_Send_init);
    USE_SEND_MODE(MPI_Ssend_init);
    USE_SEND_MODE(MPI_Rsend_init);
    attach_buffer();
    USE_SEND_MODE(MPI_Bsend_init);
    detach_buffer();
}
