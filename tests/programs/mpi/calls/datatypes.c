/* Derived datatypes, whose envelope is neither their size nor where the pointer points. */
#include "expect.h"

/* Sends COUNT ints, described by the arguments, round the ring. Frees the type while in use. */
static void pass_round_ring(const void *buffer, int count, MPI_Datatype type)
{
    MPI_Request send;
    MPI_Type_commit(&type);
    CALL(MPI_Isend, buffer, count, type, next, 0, WORLD, &send);
    MPI_Type_free(&type);
    int *in = target(COUNT);
    CALL(MPI_Recv, in, COUNT, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    NEED(all_equal(in, COUNT, previous));
}

void make_calls(void)
{
    const int stride = 3, span = (COUNT - 1) * stride + 1;
    MPI_Datatype type;

    MPI_Type_vector(COUNT, 1, stride, MPI_INT, &type);
    pass_round_ring(source(span, rank), 1, type);

    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &type);
    pass_round_ring(source(span, rank), COUNT, type);

    /* Elements run backwards from the pointer. */
    MPI_Type_vector(COUNT, 1, -stride, MPI_INT, &type);
    pass_round_ring(source(span, rank) + span - 1, 1, type);

    MPI_Type_create_resized(MPI_INT, 0, -stride * (MPI_Aint)sizeof(int), &type);
    pass_round_ring(source(span, rank) + span - 1, COUNT, type);

    MPI_Aint address;
    MPI_Get_address(source(COUNT, rank), &address);
    MPI_Type_create_hindexed_block(1, COUNT, &address, MPI_INT, &type);
    pass_round_ring(MPI_BOTTOM, 1, type);
}
