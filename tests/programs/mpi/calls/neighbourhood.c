/* Neighbourhood collectives, whose envelopes follow the topology and not the group's size. */
#include "expect.h"

static const Count counts[] = {COUNT, COUNT};
static const Displacement offsets[] = {0, COUNT};
static const MPI_Aint byte_offsets[] = {0, COUNT * sizeof(int)};

struct neighbours {
    int sources[2], source_count, destination_count;
};

static void check(const int *in, struct neighbours neighbours)
{
    for (int i = 0; i < neighbours.source_count; i++)
        NEED(all_equal(in + i * COUNT, COUNT, neighbours.sources[i]));
}

static void exchange(MPI_Comm comm, struct neighbours neighbours)
{
    const MPI_Datatype types[] = {MPI_INT, MPI_INT};
    int sent = neighbours.destination_count * COUNT, received = neighbours.source_count * COUNT;

    int *out = source(COUNT, rank), *in = target(received);
    COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, out, COUNT, MPI_INT, in, COUNT, MPI_INT,
               comm);
    check(in, neighbours);

    out = source(COUNT, rank), in = target(received);
    COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, out, COUNT, MPI_INT, in, counts, offsets,
               MPI_INT, comm);
    check(in, neighbours);

    out = source(sent, rank), in = target(received);
    COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, out, COUNT, MPI_INT, in, COUNT, MPI_INT,
               comm);
    check(in, neighbours);

    out = source(sent, rank), in = target(received);
    COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, out, counts, offsets, MPI_INT, in, counts,
               offsets, MPI_INT, comm);
    check(in, neighbours);

    out = source(sent, rank), in = target(received);
    COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, out, counts, byte_offsets, types, in,
               counts, byte_offsets, types, comm);
    check(in, neighbours);

    MPI_Comm_free(&comm);
}

static void cartesian_ring(void)
{
    MPI_Comm comm;
    MPI_Cart_create(WORLD, 1, (int[]){RANKS}, (int[]){1}, 0, &comm);
    exchange(comm, (struct neighbours){{previous, next}, 2, 2});
}

/* Rank 0 is the centre of a star. */
static void graph(void)
{
    MPI_Comm comm;
    MPI_Graph_create(WORLD, RANKS, (int[]){2, 3, 4}, (int[]){1, 2, 0, 0}, 0, &comm);
    exchange(comm, rank == 0 ? (struct neighbours){{1, 2}, 2, 2} : (struct neighbours){{0}, 1, 1});
}

/* A ring with an extra edge from 0 to 2, so that in-degrees and out-degrees differ. */
static void directed_graph(void)
{
    const int destinations[] = {next, 2}, weights[] = {1, 1};
    struct neighbours neighbours = {{previous, 0}, rank == 2 ? 2 : 1, rank == 0 ? 2 : 1};
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(WORLD, neighbours.source_count, neighbours.sources, weights,
                                   neighbours.destination_count, destinations, weights,
                                   MPI_INFO_NULL, 0, &comm);
    exchange(comm, neighbours);
}

void make_calls(void)
{
    cartesian_ring();
    graph();
    directed_graph();
}
