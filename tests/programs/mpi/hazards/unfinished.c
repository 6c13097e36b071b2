/* Requests that nothing completes. Each case has buffers of its own, since they stay in flight. */
#include "cases.h"

/* The peer's first message is late, and the program reads the buffer without having waited. */
static bool overwritten(void)
{
    static uint64_t left[8], right[8];
    MPI_Request requests[2], *second = &requests[!faulty];
    if (rank == 1) {
        send_pattern(SMALL, 2, 2);
        MPI_Barrier(WORLD);
        MPI_Barrier(WORLD);
        send_pattern(SMALL, 1, 1);
        return false;
    }
    MPI_Irecv(left, SMALL, MPI_BYTE, 1, 1, WORLD, requests); /* mark: overwritten transfer */
    MPI_Irecv(right, SMALL, MPI_BYTE, 1, 2, WORLD, second);
    meet_and_wait(second);
    complete_unless_faulty(&requests[0]);
    bool wrong = differs(left, SMALL, 1) || differs(right, SMALL, 2);
    if (faulty)
        MPI_Barrier(WORLD);
    return wrong;
}

static bool miscount(void)
{
    static char sources[3][LARGE];
    MPI_Request requests[3];
    MPI_Status statuses[3];
    for (int i = 0; i < 3; i++) {
        char *at = sources[i];
        if (rank == 1)
            MPI_Recv(at, LARGE, MPI_BYTE, 0, 0, WORLD, NO_STATUS);
        else
            MPI_Isend(at, LARGE, MPI_BYTE, 1, 0, WORLD, requests + i); /* mark: miscount transfer */
    }
    if (rank == 0)
        MPI_Waitall(faulty ? 2 : 3, requests, statuses);
    return false;
}

/* Sends that finish at once share one handle. The one that is waited for must not be named. */
static bool small_send(void)
{
    static int values[2];
    MPI_Request lost, kept;
    if (rank == 1) {
        MPI_Recv(values, 1, MPI_INT, 0, 0, WORLD, NO_STATUS);
        MPI_Recv(values, 1, MPI_INT, 0, 0, WORLD, NO_STATUS);
        return false;
    }
    MPI_Isend(&values[0], 1, MPI_INT, 1, 0, WORLD, &lost); /* mark: small_send transfer */
    MPI_Isend(&values[1], 1, MPI_INT, 1, 0, WORLD, &kept);
    MPI_Wait(&kept, NO_STATUS);
    if (!faulty)
        MPI_Wait(&lost, NO_STATUS);
    return false;
}

static bool collective(void)
{
    static int value;
    MPI_Request request;
    MPI_Ibcast(&value, 1, MPI_INT, 0, WORLD, &request); /* mark: collective transfer */
    MPI_Barrier(WORLD);
    if (!faulty)
        MPI_Wait(&request, NO_STATUS);
    return false;
}

static bool barrier(void)
{
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request); /* mark: barrier transfer */
    MPI_Barrier(WORLD);
    if (!faulty)
        MPI_Wait(&request, NO_STATUS);
    return false;
}

static bool empty_message(void)
{
    MPI_Request lost, kept;
    MPI_Irecv(NULL, 0, MPI_INT, peer, 3, WORLD, &lost); /* mark: empty_message transfer */
    MPI_Isend(NULL, 0, MPI_INT, peer, 3, WORLD, &kept);
    meet_and_wait(&kept);
    if (!faulty)
        MPI_Wait(&lost, NO_STATUS);
    return false;
}

/* The barriers give the library time to finish, which Open MPI needs before MPI_Finalize. */
static bool duplicate(void)
{
    static MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_idup(WORLD, &copy, &request); /* mark: duplicate transfer */
    for (int i = 0; i < 100; i++)
        MPI_Barrier(WORLD);
    if (!faulty)
        MPI_Wait(&request, NO_STATUS);
    return false;
}

MAIN(CASE(overwritten), CASE(miscount), CASE(small_send), CASE(collective), CASE(barrier),
     CASE(empty_message), CASE(duplicate))
