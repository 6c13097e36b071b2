/* Collectives with a root. The other ranks pass garbage wherever the standard lets them. */
#include "blocks.h"

#define ROOT 1

static void broadcast(void)
{
    int *buffer = rank == ROOT ? source(COUNT, ROOT) : target(COUNT);
    COLLECTIVE(Bcast, Ibcast, buffer, COUNT, MPI_INT, ROOT, WORLD);
    NEED(all_equal(buffer, COUNT, ROOT));
}

static void gather(int in_place)
{
    if (rank != ROOT) {
        int *out = source(COUNT, rank);
        COLLECTIVE(Gather, Igather, out, COUNT, MPI_INT, GARBAGE_POINTER, GARBAGE_COUNT,
                   GARBAGE_TYPE, ROOT, WORLD);
        return;
    }
    int *out = in_place ? MPI_IN_PLACE : source(COUNT, rank);
    int *in = writes(filled(ALL, ROOT), ALL);
    COLLECTIVE(Gather, Igather, out, in_place ? GARBAGE_COUNT : COUNT,
               in_place ? MPI_DATATYPE_NULL : MPI_INT, in, COUNT, MPI_INT, ROOT, WORLD);
    NEED(blocks_hold_their_rank(in));
}

static void gatherv(int in_place)
{
    if (rank != ROOT) {
        int *out = source(COUNT, rank);
        COLLECTIVE(Gatherv, Igatherv, out, COUNT, MPI_INT, GARBAGE_POINTER, GARBAGE_POINTER,
                   GARBAGE_POINTER, GARBAGE_TYPE, ROOT, WORLD);
        return;
    }
    int *out = in_place ? MPI_IN_PLACE : source(COUNT, rank), *in = spread_target(ROOT);
    COLLECTIVE(Gatherv, Igatherv, out, in_place ? GARBAGE_COUNT : COUNT,
               in_place ? MPI_DATATYPE_NULL : MPI_INT, in, block_counts, spread, MPI_INT, ROOT,
               WORLD);
    NEED(spread_blocks_hold_their_rank(in));
}

/* An empty block's displacement is no part of the envelope. */
static void gatherv_with_an_empty_block(void)
{
    const Count counts[RANKS] = {0, COUNT, COUNT};
    const Displacement offsets[RANKS] = {1 << 20, 0, COUNT};
    int *out = counts[rank] ? source(COUNT, rank) : NULL;
    int *in = rank == ROOT ? target(2 * COUNT) : NULL;
    COLLECTIVE(Gatherv, Igatherv, out, counts[rank], MPI_INT, in, counts, offsets, MPI_INT, ROOT,
               WORLD);
    NEED(rank != ROOT || (all_equal(in, COUNT, 1) && all_equal(in + COUNT, COUNT, 2)));
}

static void scatter(int in_place)
{
    int *in = rank == ROOT && in_place ? MPI_IN_PLACE : target(COUNT);
    if (rank == ROOT) {
        int *out = source(ALL, ROOT);
        COLLECTIVE(Scatter, Iscatter, out, COUNT, MPI_INT, in, in_place ? GARBAGE_COUNT : COUNT,
                   in_place ? MPI_DATATYPE_NULL : MPI_INT, ROOT, WORLD);
    } else {
        COLLECTIVE(Scatter, Iscatter, GARBAGE_POINTER, GARBAGE_COUNT, GARBAGE_TYPE, in, COUNT,
                   MPI_INT, ROOT, WORLD);
    }
    NEED(in == MPI_IN_PLACE || all_equal(in, COUNT, ROOT));
}

static void scatterv(int in_place)
{
    int *in = rank == ROOT && in_place ? MPI_IN_PLACE : target(COUNT);
    if (rank == ROOT) {
        int *out = spread_source(ROOT);
        COLLECTIVE(Scatterv, Iscatterv, out, block_counts, spread, MPI_INT, in,
                   in_place ? GARBAGE_COUNT : COUNT, in_place ? MPI_DATATYPE_NULL : MPI_INT, ROOT,
                   WORLD);
    } else {
        COLLECTIVE(Scatterv, Iscatterv, GARBAGE_POINTER, GARBAGE_POINTER, GARBAGE_POINTER,
                   GARBAGE_TYPE, in, COUNT, MPI_INT, ROOT, WORLD);
    }
    NEED(in == MPI_IN_PLACE || all_equal(in, COUNT, ROOT));
}

static void reduce(int in_place)
{
    int *out = rank == ROOT && in_place ? MPI_IN_PLACE : source(COUNT, rank);
    int *in = rank == ROOT ? writes(filled(COUNT, rank), COUNT) : GARBAGE_POINTER;
    COLLECTIVE(Reduce, Ireduce, out, in, COUNT, MPI_INT, MPI_SUM, ROOT, WORLD);
    NEED(rank != ROOT || all_equal(in, COUNT, RANK_SUM));
}

void make_calls(void)
{
    broadcast();
    gatherv_with_an_empty_block();
    for (int in_place = 0; in_place <= 1; in_place++) {
        gather(in_place);
        gatherv(in_place);
        scatter(in_place);
        scatterv(in_place);
        reduce(in_place);
    }
}
