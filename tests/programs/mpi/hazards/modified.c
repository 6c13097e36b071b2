/* Buffers that change while their transfers are pending. */
#include "cases.h"

static char a[LARGE], b[LARGE];

static bool receive_two(int size)
{
    bool wrong = arrives_late_and_wrong(size, 1);
    return arrives_wrong(size, 2, 0) || wrong;
}

static bool refill(void)
{
    if (rank == 1)
        return receive_two(LARGE);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < 2; i++) {
        char *buffer = faulty || i == 0 ? a : b;
        fill_pattern(buffer, LARGE, i + 1);
        MPI_Isend(buffer, LARGE, MPI_BYTE, 1, 0, WORLD, &requests[i]); /* mark: refill transfer */
    }
    MPI_Barrier(WORLD);
    MPI_Waitall(2, requests, statuses); /* mark: refill completion */
    return false;
}

/* The same fault, hidden because the messages are copied at once. */
static bool small(void)
{
    if (rank == 1)
        return receive_two(SMALL);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < 2; i++) {
        char *buffer = faulty || i == 0 ? a : b;
        fill_pattern(buffer, SMALL, i + 1);
        MPI_Isend(buffer, SMALL, MPI_BYTE, 1, 0, WORLD, &requests[i]); /* mark: small transfer */
    }
    MPI_Barrier(WORLD);
    MPI_Waitall(2, requests, statuses); /* mark: small completion */
    return false;
}

static bool persistent(void)
{
    if (rank == 1)
        return arrives_late_and_wrong(SMALL, 1);
    MPI_Request request;
    MPI_Send_init(a, SMALL, MPI_BYTE, 1, 0, WORLD, &request);
    fill_pattern(a, SMALL, 1);
    MPI_Start(&request); /* mark: persistent transfer */
    a[SMALL - 1] ^= faulty;
    MPI_Barrier(WORLD);
    MPI_Wait(&request, NO_STATUS); /* mark: persistent completion */
    MPI_Request_free(&request);
    return false;
}

/* The corrected twin writes between the blocks. */
static bool strided(void)
{
    MPI_Datatype column;
    MPI_Request request;
    if (rank == 1) {
        MPI_Recv(a, 4, MPI_BYTE, 0, 0, WORLD, NO_STATUS);
        return false;
    }
    MPI_Type_vector(4, 1, 8, MPI_BYTE, &column);
    MPI_Type_commit(&column);
    MPI_Isend(a, 1, column, 1, 0, WORLD, &request); /* mark: strided transfer */
    a[faulty ? 16 : 17]++;
    MPI_Wait(&request, NO_STATUS); /* mark: strided completion */
    MPI_Type_free(&column);
    return false;
}

static bool put(void)
{
    MPI_Win window;
    char *exposed;
    MPI_Win_allocate(SMALL, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    MPI_Win_fence(0, window);
    MPI_Put(a, SMALL, MPI_BYTE, peer, 0, SMALL, MPI_BYTE, window); /* mark: put transfer */
    a[0] ^= faulty;
    MPI_Win_fence(0, window); /* mark: put completion */
    MPI_Win_free(&window);
    return false;
}

/* Whichever of the two writes comes first is lost. */
static bool get(void)
{
    MPI_Win window;
    char *exposed;
    MPI_Win_allocate(SMALL, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    exposed[0] = 1;
    b[0] = 0;
    MPI_Win_fence(0, window);
    MPI_Get(b, SMALL, MPI_BYTE, peer, 0, SMALL, MPI_BYTE, window); /* mark: get transfer */
    if (faulty)
        b[0] = 2;
    MPI_Win_fence(0, window); /* mark: get completion */
    b[0] = 3;
    MPI_Win_free(&window);
    return false;
}

/* The buffer is cleared too late: a message to oneself arrives at once. */
static bool cleared(void)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];
    a[0] = 1;
    b[0] = faulty ? 2 : 0;
    MPI_Irecv(b, 1, MPI_BYTE, rank, 0, WORLD, &requests[0]); /* mark: cleared transfer */
    MPI_Isend(a, 1, MPI_BYTE, rank, 0, WORLD, &requests[1]);
    if (faulty)
        b[0] = 0;
    MPI_Waitall(2, requests, statuses); /* mark: cleared completion */
    return b[0] != 1;
}

MAIN(CASE(refill), CASE(small), CASE(persistent), CASE(strided), CASE(put), CASE(get), CASE(cleared))
