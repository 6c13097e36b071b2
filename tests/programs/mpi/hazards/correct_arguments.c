/* Correct calls whose buffers only seem to overlap. Bytes count, not envelopes. */
#include "cases.h"

static int grid[16];
static MPI_Status statuses[2];

static void number_grid(void)
{
    for (int i = 0; i < COUNT(grid); i++)
        grid[i] = 100 * rank + i;
}

static MPI_Datatype committed(MPI_Datatype type)
{
    MPI_Type_commit(&type);
    return type;
}

static MPI_Datatype strided(int count, int stride, MPI_Datatype element)
{
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, element, &type);
    return committed(type);
}

/* Both are in flight at once, and the datatype is freed meanwhile. */
static void exchange(void *from, void *to, int count, MPI_Datatype type)
{
    MPI_Request requests[2];
    MPI_Irecv(to, count, type, peer, 0, WORLD, &requests[0]);
    MPI_Isend(from, count, type, peer, 0, WORLD, &requests[1]);
    MPI_Type_free(&type);
    MPI_Waitall(2, requests, statuses);
}

static bool in_place(void)
{
    number_grid();
    MPI_Allgather(MPI_IN_PLACE, 8, MPI_INT, grid, 8, MPI_INT, WORLD);
    MPI_Reduce(rank == 0 ? MPI_IN_PLACE : grid, grid, 16, MPI_INT, MPI_MAX, 0, WORLD);
    MPI_Sendrecv_replace(grid, 16, MPI_INT, peer, 0, peer, 0, WORLD, NO_STATUS);
    return grid[0] != 0 || grid[8] != 108;
}

/* The grid is under a receive throughout, and none of the other calls touches it. */
static bool no_bytes(void)
{
    MPI_Request request;
    MPI_Irecv(grid, 16, MPI_INT, peer, 1, WORLD, &request);
    MPI_Sendrecv(grid, 0, MPI_INT, peer, 0, grid + 1, 0, MPI_INT, peer, 0, WORLD, NO_STATUS);
    MPI_Send(grid, 16, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(grid, 16, MPI_INT, MPI_PROC_NULL, 0, WORLD, NO_STATUS);
    int mine = rank, all[2], *only_at_root = rank == 0 ? all : grid;
    MPI_Gather(&mine, 1, MPI_INT, only_at_root, 1, MPI_INT, 0, WORLD);
    MPI_Scatter(only_at_root, 1, MPI_INT, &mine, 1, MPI_INT, 0, WORLD);
    MPI_Reduce(&mine, only_at_root, 1, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Send(&mine, 1, MPI_INT, peer, 1, WORLD);
    MPI_Wait(&request, NO_STATUS);
    return grid[0] != peer;
}

static bool interleaved(void)
{
    number_grid();
    exchange(grid, grid + 1, 1, strided(8, 2, MPI_INT));
    return grid[15] != 100 * peer + 14;
}

static bool negative_stride(void)
{
    number_grid();
    exchange(grid + 14, grid + 15, 1, strided(8, -2, MPI_INT));
    return grid[1] != 100 * peer;
}

static bool resized(void)
{
    MPI_Datatype type;
    number_grid();
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
    exchange(grid, grid + 1, 8, committed(type));
    MPI_Type_create_resized(MPI_INT, 0, -2 * (MPI_Aint)sizeof(int), &type);
    exchange(grid + 15, grid + 14, 8, committed(type));
    return grid[0] != 100 * rank;
}

/* The envelope reaches from the heap to the stack, and a block within it is freed meanwhile. */
static bool bottom(void)
{
    int *low = calloc(1, sizeof *low), high = -1, values[2] = {rank, rank};
    char *between = malloc(LARGE);
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Request request;
    MPI_Get_address(low, &addresses[0]);
    MPI_Get_address(&high, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &type);
    MPI_Irecv(MPI_BOTTOM, 1, type = committed(type), peer, 0, WORLD, &request);
    MPI_Bcast(between, SMALL, MPI_BYTE, 0, WORLD);
    recycle(between);
    MPI_Send(values, 2, MPI_INT, peer, 0, WORLD);
    MPI_Wait(&request, NO_STATUS);
    MPI_Type_free(&type);
    return *(volatile int *)low != peer || *(volatile int *)&high != peer;
}

/* What is sent lies in the gap between what is received. */
static bool gaps(void)
{
    const int counts[2] = {2, 2}, ends[2] = {0, 14}, middle[2] = {4, 8};
    number_grid();
    MPI_Allgatherv(grid + 6, 2, MPI_INT, grid, counts, ends, MPI_INT, WORLD);
    MPI_Alltoallv(grid + 1, counts, middle, MPI_INT, grid, counts, ends, MPI_INT, WORLD);
    return grid[14] != 101 + middle[rank];
}

/* These elements have padding, whose bytes need not travel. */
static bool padded(void)
{
    long double numbers[8];
    struct {
        short value;
        int index;
    } pairs[8];
    memset(numbers, rank + 1, sizeof numbers);
    memset(pairs, rank + 1, sizeof pairs);
    numbers[0] = numbers[2] = numbers[4] = numbers[6] = pairs[0].value = rank;
    exchange(numbers, numbers + 1, 1, strided(4, 2, MPI_LONG_DOUBLE));
    MPI_Datatype odd = strided(4, 2, MPI_LONG_DOUBLE);
    if (rank == 0)
        MPI_Send(numbers, 4, MPI_LONG_DOUBLE, 1, 0, WORLD);
    else
        MPI_Recv(numbers + 1, 1, odd, 0, 0, WORLD, NO_STATUS);
    MPI_Type_free(&odd);
    MPI_Sendrecv(pairs, 4, MPI_SHORT_INT, peer, 0, pairs + 4, 4, MPI_SHORT_INT, peer, 0, WORLD,
                 NO_STATUS);
    return numbers[1] != peer || pairs[4].value != peer;
}

MAIN(CASE(in_place), CASE(no_bytes), CASE(interleaved), CASE(negative_stride), CASE(resized),
     CASE(bottom), CASE(gaps), CASE(padded))
