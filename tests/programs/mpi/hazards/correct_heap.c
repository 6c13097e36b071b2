/* Frees and transfers at the edge of what is allowed with a heap block. */
#include "cases.h"

#include <malloc.h>

static void reply(void)
{
    MPI_Sendrecv(NULL, 0, MPI_BYTE, peer, 1, NULL, 0, MPI_BYTE, peer, 1, WORLD, NO_STATUS);
}

static void barrier(void)
{
    MPI_Barrier(WORLD);
}

static void tested_barrier(void)
{
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    for (int is_done = 0; !is_done;)
        MPI_Test(&request, &is_done, NO_STATUS);
}

static void split(void)
{
    MPI_Comm all;
    MPI_Comm_split(WORLD, 0, 0, &all);
    MPI_Comm_free(&all);
}

static void probe(void)
{
    if (rank == 0)
        MPI_Probe(1, 2, WORLD, NO_STATUS);
    else
        MPI_Send(NULL, 0, MPI_BYTE, 0, 2, WORLD);
}

/* Each of these tells the sender that its message has arrived, before or after it frees the request. */
static bool shown_complete(void)
{
    void (*const proofs[])(void) = {reply, barrier, tested_barrier, split, probe};
    bool wrong = false;
    for (int i = 0; i < 2 * COUNT(proofs); i++) {
        MPI_Request request;
        char *block = filled(LARGE, 1);
        if (rank == 0)
            MPI_Isend(block, LARGE, MPI_BYTE, 1, 0, WORLD, &request);
        else
            wrong |= arrives_wrong(LARGE, 1, 0);
        if (rank == 0 && i % 2 == 0)
            MPI_Request_free(&request);
        proofs[i / 2]();
        if (rank == 0 && i % 2 == 1)
            MPI_Request_free(&request);
        recycle(block);
        if (rank == 0 && proofs[i / 2] == probe)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 2, WORLD, NO_STATUS);
    }
    return wrong;
}

static void exchange(void *block, int count, MPI_Datatype type)
{
    MPI_Sendrecv_replace(block, count, type, peer, 0, peer, 0, WORLD, NO_STATUS);
}

/* The same addresses come back with other sizes. */
static bool exact_fits(void)
{
    char *block = NULL;
    for (int size = 1; size < 4 * LARGE; size += 1 + size / 3) {
        block = realloc(block, size);
        exchange(block, size, MPI_BYTE);
        char *other = size % 2 ? calloc(size, 1) : memalign(64, size);
        exchange(other + size / 2, size - size / 2, MPI_BYTE);
        free(other);
    }
    free(block);
    return false;
}

static bool usable_size(void)
{
    char *block = malloc(1);
    exchange(block, malloc_usable_size(block), MPI_BYTE);
    free(block);
    return false;
}

/* Blocks that are allocated in a row lie at a fixed stride, like the rows of one array. */
static bool several_blocks(void)
{
    enum { ROWS = 8, BYTES = 3000 };
    MPI_Aint rows[ROWS];
    MPI_Datatype all;
    for (int i = 0; i < ROWS; i++)
        MPI_Get_address(filled(BYTES, rank), &rows[i]);
    MPI_Type_create_hindexed_block(ROWS, BYTES, rows, MPI_BYTE, &all);
    MPI_Type_commit(&all);
    exchange(MPI_BOTTOM, 1, all);
    MPI_Type_free(&all);
    return differs((void *)rows[ROWS - 1], BYTES, peer);
}

MAIN(CASE(shown_complete), CASE(exact_fits), CASE(usable_size), CASE(several_blocks))
