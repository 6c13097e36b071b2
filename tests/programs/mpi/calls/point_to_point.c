/* Every send mode, every way to receive, and transfers that touch no memory. */
#include "expect.h"

/* The receive is posted before anyone sends, as the ready mode demands. */
#define PASS_ROUND_RING(send, isend)                                                          \
    do {                                                                                      \
        MPI_Request request;                                                                  \
        int *in = target(COUNT);                                                              \
        CALL(MPI_Irecv, in, COUNT, MPI_INT, previous, 0, WORLD, &request);                    \
        MPI_Barrier(WORLD);                                                                   \
        int *out = source(COUNT, rank);                                                       \
        EITHER(send, isend, out, COUNT, MPI_INT, next, 0, WORLD);                             \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                \
        NEED(all_equal(in, COUNT, previous));                                                 \
    } while (0)

static void send_modes(void)
{
    PASS_ROUND_RING(MPI_Send, MPI_Isend);
    PASS_ROUND_RING(MPI_Ssend, MPI_Issend);
    PASS_ROUND_RING(MPI_Rsend, MPI_Irsend);
    attach_buffer();
    PASS_ROUND_RING(MPI_Bsend, MPI_Ibsend);
    detach_buffer();
}

static MPI_Request start_send(void)
{
    MPI_Request request;
    int *out = source(COUNT, rank);
    CALL(MPI_Isend, out, COUNT, MPI_INT, next, 0, WORLD, &request);
    return request;
}

static void receive_with_wildcards(void)
{
    MPI_Request send = start_send();
    MPI_Status status;
    int *in = target(COUNT);
    CALL(MPI_Recv, in, COUNT, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    NEED(status.MPI_SOURCE == previous && all_equal(in, COUNT, previous));
}

static void receive_after_probe(void)
{
    MPI_Request send = start_send();
    int arrived = 0;
    if (nonblocking)
        while (!arrived)
            MPI_Iprobe(previous, 0, WORLD, &arrived, MPI_STATUS_IGNORE);
    else
        MPI_Probe(previous, 0, WORLD, MPI_STATUS_IGNORE);
    int *in = target(COUNT);
    CALL(MPI_Recv, in, COUNT, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, previous));
}

static void receive_matched_message(void)
{
    MPI_Request send = start_send(), receive;
    MPI_Message message;
    int *in = target(COUNT);
    if (nonblocking) {
        for (int arrived = 0; !arrived;)
            MPI_Improbe(previous, 0, WORLD, &arrived, &message, MPI_STATUS_IGNORE);
        CALL(MPI_Imrecv, in, COUNT, MPI_INT, &message, &receive);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
    } else {
        MPI_Mprobe(previous, 0, WORLD, &message, MPI_STATUS_IGNORE);
        CALL(MPI_Mrecv, in, COUNT, MPI_INT, &message, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, previous));
}

static void send_and_receive(void)
{
    int *out = source(COUNT, rank), *in = target(COUNT);
    CALL(MPI_Sendrecv, out, COUNT, MPI_INT, next, 0, in, COUNT, MPI_INT, previous, 0, WORLD,
         MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, previous));

    int *both = writes(filled(COUNT, rank), COUNT);
    CALL(MPI_Sendrecv_replace, both, COUNT, MPI_INT, next, 0, previous, 0, WORLD,
         MPI_STATUS_IGNORE);
    NEED(all_equal(both, COUNT, previous));
}

static void null_peers(void)
{
    MPI_Request request;
    int *unused = filled(COUNT, -1);
    EITHER(MPI_Send, MPI_Isend, unused, COUNT, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    CALL(MPI_Recv, unused, COUNT, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    CALL(MPI_Irecv, unused, COUNT, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    /* A shift along an open chain: each end has half a transfer. */
    int first = rank == 0, last = rank == RANKS - 1;
    int *out = last ? unused : source(COUNT, rank), *in = first ? unused : target(COUNT);
    CALL(MPI_Sendrecv, out, COUNT, MPI_INT, last ? MPI_PROC_NULL : next, 0, in, COUNT, MPI_INT,
         first ? MPI_PROC_NULL : previous, 0, WORLD, MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, first ? -1 : previous));
}

static void zero_counts(void)
{
    MPI_Request request;
    CALL(MPI_Irecv, NULL, 0, MPI_INT, previous, 0, WORLD, &request);
    EITHER(MPI_Send, MPI_Isend, GARBAGE_POINTER, 0, MPI_INT, next, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

void make_calls(void)
{
    send_modes();
    receive_with_wildcards();
    /* The wildcards must not match a later message. */
    MPI_Barrier(WORLD);
    receive_after_probe();
    receive_matched_message();
    send_and_receive();
    null_peers();
    zero_counts();
}
