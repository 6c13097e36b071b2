/* Collectives in which all ranks have the same role, with and without MPI_IN_PLACE. */
#include "blocks.h"

static int in_place;

static int *source_or_in_place(int count)
{
    return in_place ? MPI_IN_PLACE : source(count, rank);
}

/* Holds this rank's contribution, in case the call is made in place. */
static int *result(int count)
{
    return writes(filled(count, rank), count);
}

static void allgather(void)
{
    int count = in_place ? GARBAGE_COUNT : COUNT;
    MPI_Datatype type = in_place ? MPI_DATATYPE_NULL : MPI_INT;

    int *out = source_or_in_place(COUNT), *in = result(ALL);
    COLLECTIVE(Allgather, Iallgather, out, count, type, in, COUNT, MPI_INT, WORLD);
    NEED(blocks_hold_their_rank(in));

    out = source_or_in_place(COUNT), in = spread_target(rank);
    COLLECTIVE(Allgatherv, Iallgatherv, out, count, type, in, block_counts, spread, MPI_INT, WORLD);
    NEED(spread_blocks_hold_their_rank(in));
}

static void alltoall(void)
{
    const MPI_Datatype types[RANKS] = {MPI_INT, MPI_INT, MPI_INT};
    MPI_Datatype type = in_place ? MPI_DATATYPE_NULL : MPI_INT;
    const Count *counts = in_place ? NULL : block_counts;

    int *out = source_or_in_place(ALL), *in = result(ALL);
    COLLECTIVE(Alltoall, Ialltoall, out, in_place ? GARBAGE_COUNT : COUNT, type, in, COUNT, MPI_INT,
               WORLD);
    NEED(blocks_hold_their_rank(in));

    out = in_place ? MPI_IN_PLACE : spread_source(rank), in = spread_target(rank);
    COLLECTIVE(Alltoallv, Ialltoallv, out, counts, in_place ? NULL : spread, type, in, block_counts,
               spread, MPI_INT, WORLD);
    NEED(spread_blocks_hold_their_rank(in));

    out = in_place ? MPI_IN_PLACE : spread_source(rank), in = spread_target(rank);
    COLLECTIVE(Alltoallw, Ialltoallw, out, counts, in_place ? NULL : spread_bytes,
               in_place ? NULL : types, in, block_counts, spread_bytes, types, WORLD);
    NEED(spread_blocks_hold_their_rank(in));
}

static void allreduce(void)
{
    int *out = source_or_in_place(COUNT), *in = result(COUNT);
    COLLECTIVE(Allreduce, Iallreduce, out, in, COUNT, MPI_INT, MPI_SUM, WORLD);
    NEED(all_equal(in, COUNT, RANK_SUM));
}

/* In place, the receive buffer holds the whole input and not just this rank's share. */
static void reduce_scatter(void)
{
    int *out = source_or_in_place(ALL), *in = result(in_place ? ALL : COUNT);
    COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, out, in, COUNT, MPI_INT, MPI_SUM,
               WORLD);
    NEED(all_equal(in, COUNT, RANK_SUM));

    const Count shares[RANKS] = {COUNT - 1, COUNT, COUNT + 1};
    out = source_or_in_place(ALL), in = result(in_place ? ALL : shares[rank]);
    COLLECTIVE(Reduce_scatter, Ireduce_scatter, out, in, shares, MPI_INT, MPI_SUM, WORLD);
    NEED(all_equal(in, shares[rank], RANK_SUM));
}

static void scan(void)
{
    int sum_below = rank * (rank - 1) / 2;

    int *out = source_or_in_place(COUNT), *in = result(COUNT);
    COLLECTIVE(Scan, Iscan, out, in, COUNT, MPI_INT, MPI_SUM, WORLD);
    NEED(all_equal(in, COUNT, sum_below + rank));

    /* Rank 0 receives nothing, so its receive buffer counts only as input in place. */
    out = source_or_in_place(COUNT);
    in = rank == 0 && !in_place ? filled(COUNT, -1) : result(COUNT);
    COLLECTIVE(Exscan, Iexscan, out, in, COUNT, MPI_INT, MPI_SUM, WORLD);
    NEED(rank == 0 || all_equal(in, COUNT, sum_below));
}

static void without_data(void)
{
    int *out = filled(1, rank), *in = filled(1, -1);
    MPI_Barrier(WORLD);
    COLLECTIVE(Allreduce, Iallreduce, out, in, 0, MPI_INT, MPI_SUM, WORLD);
    COLLECTIVE(Alltoall, Ialltoall, out, 0, MPI_INT, in, 0, MPI_INT, WORLD);
    NEED(*in == -1);
}

void make_calls(void)
{
    for (in_place = 0; in_place <= 1; in_place++) {
        allgather();
        alltoall();
        allreduce();
        reduce_scatter();
        scan();
    }
    without_data();
}
