/* Correct ways to end a request. Each buffer is written and freed as soon as that is allowed. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "cases.h"

#include <pthread.h>

static MPI_Status statuses[4];

enum { WAIT, WAITALL, WAITANY, WAITSOME, TEST, TESTALL, TESTANY, TESTSOME, GET_STATUS, WAYS };

static void try_to_complete(int way, MPI_Request requests[2])
{
    int flag, indices[2], next = requests[0] == MPI_REQUEST_NULL;
    switch (way) {
    case WAIT: MPI_Wait(&requests[next], NO_STATUS); break;
    case WAITALL: MPI_Waitall(2, requests, statuses); break;
    case WAITANY: MPI_Waitany(2, requests, indices, NO_STATUS); break;
    case WAITSOME: MPI_Waitsome(2, requests, &flag, indices, statuses); break;
    case TEST: MPI_Test(&requests[next], &flag, NO_STATUS); break;
    case TESTALL: MPI_Testall(2, requests, &flag, statuses); break;
    case TESTANY: MPI_Testany(2, requests, indices, &flag, NO_STATUS); break;
    case TESTSOME: MPI_Testsome(2, requests, &flag, indices, statuses); break;
    }
}

static bool every_wait_and_test(void)
{
    bool wrong = false;
    for (int round = 0; round < 2 * WAYS; round++) {
        int way = round / 2, size = round % 2 ? LARGE : SMALL;
        char *out = filled(size, round), *in = malloc(size);
        MPI_Request requests[2];
        MPI_Isend(out, size, MPI_BYTE, peer, 0, WORLD, &requests[0]);
        MPI_Irecv(in, size, MPI_BYTE, peer, 0, WORLD, &requests[1]);
        for (int done = 0; way == GET_STATUS && done < 2;) {
            int flag;
            MPI_Request_get_status(requests[done], &flag, NO_STATUS);
            done += flag;
        }
        while (way != GET_STATUS &&
               (requests[0] != MPI_REQUEST_NULL || requests[1] != MPI_REQUEST_NULL))
            try_to_complete(way, requests);
        wrong |= differs(in, size, round);
        recycle(out);
        recycle(in);
        MPI_Waitall(2, requests, statuses);
    }
    return wrong;
}

static bool inactive_persistent(void)
{
    bool wrong = false;
    char *buffer = filled(SMALL, 0);
    MPI_Request both[2];
    MPI_Send_init(buffer, SMALL, MPI_BYTE, peer, 0, WORLD, &both[0]);
    MPI_Recv_init(buffer, SMALL, MPI_BYTE, peer, 0, WORLD, &both[1]);
    for (int step = 0; step < 4; step++) {
        int receives = (step + rank) % 2;
        fill_pattern(buffer, SMALL, receives ? 99 : step);
        MPI_Start(&both[receives]);
        MPI_Waitall(2, both, statuses);
        wrong |= differs(buffer, SMALL, step);
    }
    recycle(buffer);
    MPI_Request_free(&both[0]); /* the other is never freed, which is allowed too */
    return wrong;
}

/* The sender fills each partition while the request is active. */
static bool partitioned(void)
{
    bool wrong = false;
#if MPI_VERSION >= 4
    char *buffer = filled(2 * SMALL, 0);
    MPI_Request request;
    if (rank == 0)
        MPI_Psend_init(buffer, 2, SMALL, MPI_BYTE, 1, 0, WORLD, MPI_INFO_NULL, &request);
    else
        MPI_Precv_init(buffer, 2, SMALL, MPI_BYTE, 0, 0, WORLD, MPI_INFO_NULL, &request);
    for (int step = 0; step < 2; step++) {
        MPI_Start(&request);
        for (int part = 0; rank == 0 && part < 2; part++) {
            fill_pattern(buffer + part * SMALL, SMALL, step);
            MPI_Pready(part, request);
        }
        MPI_Wait(&request, NO_STATUS);
        wrong |= differs(buffer + SMALL, SMALL, step);
        MPI_Bcast(buffer, 2 * SMALL, MPI_BYTE, 1, WORLD);
    }
    recycle(buffer);
    MPI_Request_free(&request);
#endif
    return wrong;
}

/* The peer's reply tells that the send is over. */
static bool freed_active_send(void)
{
    char *buffer = filled(LARGE, 1);
    MPI_Request request;
    MPI_Isend(buffer, LARGE, MPI_BYTE, peer, 0, WORLD, &request);
    MPI_Request_free(&request);
    bool wrong = arrives_wrong(LARGE, 1, 0);
    MPI_Barrier(WORLD);
    recycle(buffer);
    return wrong;
}

static bool cancelled(void)
{
    char *buffer = filled(SMALL, 1);
    int is_cancelled;
    MPI_Request request;
    MPI_Irecv(buffer, SMALL, MPI_BYTE, MPI_ANY_SOURCE, 7, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, statuses);
    MPI_Test_cancelled(statuses, &is_cancelled);
    recycle(buffer);
    return !is_cancelled;
}

static void *wait_for(void *request)
{
    MPI_Wait(request, NO_STATUS);
    return NULL;
}

static bool another_thread(void)
{
    char *buffer = malloc(LARGE);
    MPI_Request request;
    pthread_t waiter;
    MPI_Irecv(buffer, LARGE, MPI_BYTE, peer, 0, WORLD, &request);
    pthread_create(&waiter, NULL, wait_for, &request);
    send_pattern(LARGE, 1, 0);
    pthread_join(waiter, NULL);
    bool wrong = differs(buffer, LARGE, 1);
    recycle(buffer);
    return wrong;
}

/* Sends that finish at once share a handle. They are completed in every rotation of their order. */
static bool shared_handles(void)
{
    bool wrong = false;
    for (int first = 0; first < 4; first++) {
        char *buffers[4];
        MPI_Request requests[4];
        for (int i = 0; i < 4; i++)
            MPI_Isend(buffers[i] = filled(8, i), 8, MPI_BYTE, peer, 0, WORLD, &requests[i]);
        for (int i = 0; i < 4; i++)
            wrong |= arrives_wrong(8, i, 0);
        for (int i = first; i < first + 4; i++) {
            MPI_Wait(&requests[i % 4], NO_STATUS);
            recycle(buffers[i % 4]);
        }
    }
    return wrong;
}

static bool sends_from_one_buffer(void)
{
    bool wrong = false;
    char *buffer = filled(LARGE, 1);
    MPI_Request requests[3];
    for (int i = 0; i < 3; i++)
        MPI_Isend(buffer, LARGE >> i, MPI_BYTE, peer, i, WORLD, &requests[i]);
    for (int i = 2; i >= 0; i--)
        wrong |= arrives_wrong(LARGE >> i, 1, i);
    MPI_Waitall(3, requests, statuses);
    recycle(buffer);
    return wrong;
}

static bool buffered_send(void)
{
    int room = LARGE + MPI_BSEND_OVERHEAD;
    char *attached = malloc(room), *buffer = filled(LARGE, 1);
    MPI_Buffer_attach(attached, room);
    MPI_Bsend(buffer, LARGE, MPI_BYTE, peer, 0, WORLD);
    recycle(buffer);
    bool wrong = arrives_late_and_wrong(LARGE, 1);
    MPI_Buffer_detach(&attached, &room);
    recycle(attached);
    return wrong;
}

MAIN(CASE(every_wait_and_test), CASE(inactive_persistent), CASE(partitioned),
     CASE(freed_active_send), CASE(cancelled), CASE(another_thread), CASE(shared_handles),
     CASE(sends_from_one_buffer), CASE(buffered_send))
