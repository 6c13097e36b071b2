/* Transfers that share bytes while one of them writes. */
#include "cases.h"

static uint64_t a[LARGE / sizeof(uint64_t)], b[LARGE / sizeof(uint64_t)];

/* The new values arrive before the old ones have left. */
static bool shift(void)
{
    if (rank == 1) {
        send_pattern(LARGE, 2, 0);
        return arrives_late_and_wrong(LARGE, 1);
    }
    MPI_Request request;
    fill_pattern(a, LARGE, 1);
    MPI_Irecv(faulty ? a : b, LARGE, MPI_BYTE, 1, 0, WORLD, &request); /* mark: shift transfer */
    MPI_Barrier(WORLD);
    MPI_Send(a, LARGE, MPI_BYTE, 1, 0, WORLD); /* mark: shift use */
    MPI_Wait(&request, NO_STATUS);
    return false;
}

static bool one_word(void)
{
    if (rank == 1) {
        send_pattern(SMALL, 1, 0);
        send_pattern(SMALL, 2, 0);
        return false;
    }
    MPI_Request requests[2];
    uint64_t *next = a + SMALL / sizeof *a - faulty;
    MPI_Irecv(a, SMALL, MPI_BYTE, 1, 0, WORLD, &requests[0]);    /* mark: one_word transfer */
    MPI_Irecv(next, SMALL, MPI_BYTE, 1, 0, WORLD, &requests[1]); /* mark: one_word use */
    MPI_Wait(&requests[0], NO_STATUS);
    MPI_Wait(&requests[1], NO_STATUS);
    return differs(a, SMALL, 1) || differs(next, SMALL, 2);
}

/* The first receive has room that reaches into the second, but its message is short. */
static bool spare_room(void)
{
    if (rank == 1) {
        send_pattern(SMALL, 1, 0);
        send_pattern(SMALL, 2, 0);
        return false;
    }
    MPI_Request request;
    uint64_t *next = a + SMALL / sizeof *a;
    int room = faulty ? 2 * SMALL : SMALL;
    MPI_Irecv(a, room, MPI_BYTE, 1, 0, WORLD, &request);     /* mark: spare_room transfer */
    MPI_Recv(next, SMALL, MPI_BYTE, 1, 0, WORLD, NO_STATUS); /* mark: spare_room use */
    MPI_Wait(&request, NO_STATUS);
    return differs(a, SMALL, 1) || differs(next, SMALL, 2);
}

static MPI_Datatype every(int stride, int words)
{
    MPI_Datatype type;
    MPI_Type_vector(4, words, stride, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
    return type;
}

static bool send_words(int count, uint64_t value)
{
    for (int i = 0; i < count; i++)
        b[i] = value ? value : (uint64_t)i;
    MPI_Send(b, count, MPI_UINT64_T, 0, 0, WORLD);
    return false;
}

/* A row and a column of a matrix with eight columns share a corner. */
static bool corner(void)
{
    if (rank == 1)
        return send_words(4, 1) | send_words(4, 2);
    MPI_Request request;
    uint64_t *row = a + 8 + !faulty;
    MPI_Irecv(a, 1, every(8, 1), 1, 0, WORLD, &request);    /* mark: corner transfer */
    MPI_Recv(row, 4, MPI_UINT64_T, 1, 0, WORLD, NO_STATUS); /* mark: corner use */
    MPI_Wait(&request, NO_STATUS);
    return a[8] != 1 || row[0] != 2;
}

static bool short_stride(void)
{
    if (rank == 1)
        return send_words(8, 0);
    MPI_Datatype pairs = every(faulty ? 1 : 2, 2);
    MPI_Recv(a, 1, pairs, 1, 0, WORLD, NO_STATUS); /* mark: short_stride transfer */
    return a[1] != 1;
}

static bool one_call(void)
{
    if (rank == 1) {
        send_pattern(SMALL, 2, 0);
        MPI_Recv(a, SMALL, MPI_BYTE, 0, 0, WORLD, NO_STATUS);
        return false;
    }
    const MPI_Datatype word = MPI_UINT64_T;
    uint64_t *to = a + (faulty ? 4 : 8);
    MPI_Sendrecv(a, 8, word, 1, 0, to, 8, word, 1, 0, WORLD, NO_STATUS); /* mark: one_call use */
    return differs(to, SMALL, 2);
}

static bool one_sided(void)
{
    MPI_Win window;
    uint64_t *exposed, *second = faulty ? a : b;
    MPI_Win_allocate(16, 8, MPI_INFO_NULL, WORLD, &exposed, &window);
    fill_pattern(exposed, 16, 1);
    MPI_Win_fence(0, window);
    MPI_Get(a, 8, MPI_BYTE, peer, 0, 8, MPI_BYTE, window);      /* mark: one_sided transfer */
    MPI_Get(second, 8, MPI_BYTE, peer, 1, 8, MPI_BYTE, window); /* mark: one_sided use */
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    return *a != pattern_word(1, 0) || *second != pattern_word(1, 1);
}

MAIN(CASE(shift), CASE(one_word), CASE(spare_room), CASE(corner), CASE(short_stride),
     CASE(one_call), CASE(one_sided))
