/* Calls between the groups {0, 1} and {2}, where the remote group's size sets the envelopes.
 * Rank 0 is the root, and rank 1 a bystander whose buffers do not count. */
#include "expect.h"

enum { ROOT, BYSTANDER, REMOTE };

static MPI_Comm bridge;
static int root, peers;
static const Count counts[] = {COUNT, COUNT};
static const Displacement offsets[] = {0, COUNT};

/* Whether the blocks hold the remote group's world ranks. */
static int came_from_peers(const int *in)
{
    if (rank != REMOTE)
        return all_equal(in, COUNT, REMOTE);
    return all_equal(in, COUNT, ROOT) && all_equal(in + COUNT, COUNT, BYSTANDER);
}

static int *source_on(int owner)
{
    return rank == owner ? source(COUNT, rank) : GARBAGE_POINTER;
}

static int *target_on(int owner)
{
    return rank == owner ? target(COUNT) : GARBAGE_POINTER;
}

static void from_root(void)
{
    int *buffer = rank == ROOT ? source_on(ROOT) : target_on(REMOTE);
    COLLECTIVE(Bcast, Ibcast, buffer, COUNT, MPI_INT, root, bridge);
    NEED(rank != REMOTE || all_equal(buffer, COUNT, ROOT));

    int *out = source_on(ROOT), *in = target_on(REMOTE);
    COLLECTIVE(Scatter, Iscatter, out, COUNT, MPI_INT, in, COUNT, MPI_INT, root, bridge);
    NEED(rank != REMOTE || all_equal(in, COUNT, ROOT));

    out = source_on(ROOT), in = target_on(REMOTE);
    COLLECTIVE(Scatterv, Iscatterv, out, counts, offsets, MPI_INT, in, COUNT, MPI_INT, root,
               bridge);
    NEED(rank != REMOTE || all_equal(in, COUNT, ROOT));
}

static void to_root(void)
{
    int *out = source_on(REMOTE), *in = target_on(ROOT);
    COLLECTIVE(Gather, Igather, out, COUNT, MPI_INT, in, COUNT, MPI_INT, root, bridge);
    NEED(rank != ROOT || came_from_peers(in));

    out = source_on(REMOTE), in = target_on(ROOT);
    COLLECTIVE(Gatherv, Igatherv, out, COUNT, MPI_INT, in, counts, offsets, MPI_INT, root, bridge);
    NEED(rank != ROOT || came_from_peers(in));

    out = source_on(REMOTE), in = target_on(ROOT);
    COLLECTIVE(Reduce, Ireduce, out, in, COUNT, MPI_INT, MPI_SUM, root, bridge);
    NEED(rank != ROOT || came_from_peers(in));
}

static void all_to_all(void)
{
    const Displacement byte_offsets[] = {0, COUNT * sizeof(int)};
    const MPI_Datatype types[] = {MPI_INT, MPI_INT};

    int *out = source(COUNT, rank), *in = target(peers * COUNT);
    COLLECTIVE(Allgather, Iallgather, out, COUNT, MPI_INT, in, COUNT, MPI_INT, bridge);
    NEED(came_from_peers(in));

    out = source(COUNT, rank), in = target(peers * COUNT);
    COLLECTIVE(Allgatherv, Iallgatherv, out, COUNT, MPI_INT, in, counts, offsets, MPI_INT, bridge);
    NEED(came_from_peers(in));

    out = source(peers * COUNT, rank), in = target(peers * COUNT);
    COLLECTIVE(Alltoall, Ialltoall, out, COUNT, MPI_INT, in, COUNT, MPI_INT, bridge);
    NEED(came_from_peers(in));

    out = source(peers * COUNT, rank), in = target(peers * COUNT);
    COLLECTIVE(Alltoallv, Ialltoallv, out, counts, offsets, MPI_INT, in, counts, offsets, MPI_INT,
               bridge);
    NEED(came_from_peers(in));

    out = source(peers * COUNT, rank), in = target(peers * COUNT);
    COLLECTIVE(Alltoallw, Ialltoallw, out, counts, byte_offsets, types, in, counts, byte_offsets,
               types, bridge);
    NEED(came_from_peers(in));
}

/* Unlike the other calls, a reduce-scatter is sized by the local group. */
static void reductions(void)
{
    int remote_sum = rank == REMOTE ? ROOT + BYSTANDER : REMOTE;
    Count share = COUNT / (RANKS - peers), shares[] = {share, share};

    int *out = source(COUNT, rank), *in = target(COUNT);
    COLLECTIVE(Allreduce, Iallreduce, out, in, COUNT, MPI_INT, MPI_SUM, bridge);
    NEED(all_equal(in, COUNT, remote_sum));

    out = source(COUNT, rank), in = target(share);
    COLLECTIVE(Reduce_scatter, Ireduce_scatter, out, in, shares, MPI_INT, MPI_SUM, bridge);
    NEED(all_equal(in, share, remote_sum));

    out = source(COUNT, rank), in = target(share);
    COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, out, in, share, MPI_INT, MPI_SUM,
               bridge);
    NEED(all_equal(in, share, remote_sum));
}

static void between_leaders(void)
{
    if (rank == BYSTANDER)
        return;
    int *out = source(COUNT, rank), *in = target(COUNT);
    CALL(MPI_Sendrecv, out, COUNT, MPI_INT, 0, 0, in, COUNT, MPI_INT, 0, 0, bridge,
         MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, rank == ROOT ? REMOTE : ROOT));
}

void make_calls(void)
{
    MPI_Comm group;
    MPI_Comm_split(WORLD, rank == REMOTE, rank, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == REMOTE ? ROOT : REMOTE, 0, &bridge);
    MPI_Comm_remote_size(bridge, &peers);
    root = rank == ROOT ? MPI_ROOT : rank == BYSTANDER ? MPI_PROC_NULL : 0;

    from_root();
    to_root();
    all_to_all();
    reductions();
    between_leaders();

    MPI_Comm_free(&bridge);
    MPI_Comm_free(&group);
}
