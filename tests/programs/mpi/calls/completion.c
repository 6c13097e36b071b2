/* Every way in which a request can end. */
#include "expect.h"

#define REQUESTS 4

static void by_wait(MPI_Request *requests)
{
    for (int i = 0; i < REQUESTS; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void by_waitall(MPI_Request *requests)
{
    MPI_Status statuses[REQUESTS];
    MPI_Waitall(REQUESTS, requests, statuses);
}

static void by_waitall_without_statuses(MPI_Request *requests)
{
    /* volatile: gcc takes MPICH's constant for an array that is too small. */
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE;
    MPI_Waitall(REQUESTS, requests, ignore);
}

/* The "any" and "some" loops go on until they are told that no request is left. */

static void by_waitany(MPI_Request *requests)
{
    for (int index = 0; index != MPI_UNDEFINED;)
        MPI_Waitany(REQUESTS, requests, &index, MPI_STATUS_IGNORE);
}

static void by_waitsome(MPI_Request *requests)
{
    MPI_Status statuses[REQUESTS];
    for (int done = 0, indices[REQUESTS]; done != MPI_UNDEFINED;)
        MPI_Waitsome(REQUESTS, requests, &done, indices, statuses);
}

static void by_test(MPI_Request *requests)
{
    for (int i = 0; i < REQUESTS; i++)
        for (int done = 0; !done;)
            MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
}

static void by_testall(MPI_Request *requests)
{
    MPI_Status statuses[REQUESTS];
    for (int done = 0; !done;)
        MPI_Testall(REQUESTS, requests, &done, statuses);
}

static void by_testany(MPI_Request *requests)
{
    for (int index = 0, done = 0; !done || index != MPI_UNDEFINED;)
        MPI_Testany(REQUESTS, requests, &index, &done, MPI_STATUS_IGNORE);
}

static void by_testsome(MPI_Request *requests)
{
    MPI_Status statuses[REQUESTS];
    for (int done = 0, indices[REQUESTS]; done != MPI_UNDEFINED;)
        MPI_Testsome(REQUESTS, requests, &done, indices, statuses);
}

static void by_get_status_then_wait(MPI_Request *requests)
{
    MPI_Status status;
    for (int i = 0; i < REQUESTS; i++)
        for (int done = 0; !done;)
            MPI_Request_get_status(requests[i], &done, &status);
    by_wait(requests);
}

/* Small sends finish at once, and libraries then give them all the same request handle. */
static void exchange(void (*complete)(MPI_Request *))
{
    MPI_Request requests[REQUESTS];
    int *in[REQUESTS / 2];
    for (int tag = 0; tag < REQUESTS / 2; tag++) {
        in[tag] = target(COUNT);
        CALL(MPI_Irecv, in[tag], COUNT, MPI_INT, previous, tag, WORLD, &requests[2 * tag]);
        int *out = source(COUNT, rank + tag);
        CALL(MPI_Isend, out, COUNT, MPI_INT, next, tag, WORLD, &requests[2 * tag + 1]);
    }
    complete(requests);
    for (int tag = 0; tag < REQUESTS / 2; tag++)
        NEED(all_equal(in[tag], COUNT, previous + tag));
}

static void cancel_receive(void)
{
    const int unused_tag = 99;
    MPI_Request request;
    MPI_Status status;
    int cancelled, *in = target(COUNT);
    CALL(MPI_Irecv, in, COUNT, MPI_INT, previous, unused_tag, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    NEED(cancelled);
}

/* No call ever reports the end of this send; the "abandoned" line tells the test so. */
static void free_active_send(void)
{
    MPI_Request request;
    int *out = source(COUNT, rank);
    CALL(MPI_Issend, out, COUNT, MPI_INT, next, 0, WORLD, &request);
    MPI_Request_free(&request);
    printf("abandoned %d %p\n", rank, (void *)out);
    int *in = target(COUNT);
    CALL(MPI_Recv, in, COUNT, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, previous));
    MPI_Barrier(WORLD);
}

void make_calls(void)
{
    exchange(by_wait);
    exchange(by_waitall);
    exchange(by_waitall_without_statuses);
    exchange(by_waitany);
    exchange(by_waitsome);
    exchange(by_test);
    exchange(by_testall);
    exchange(by_testany);
    exchange(by_testsome);
    exchange(by_get_status_then_wait);
    cancel_receive();
    free_active_send();
}
