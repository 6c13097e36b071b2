/* Rank 0 frees the memory of a window, which rank 1 accesses before or after. */
#include "cases.h"

static const uint64_t value = 7;

static bool fenced(void)
{
    MPI_Win window;
    char *block = filled(SMALL, 1), *volatile next_owner = NULL;
    MPI_Win_create(block, SMALL, 8, MPI_INFO_NULL, WORLD, &window); /* mark: fenced transfer */
    if (faulty && rank == 0)
        free(block); /* mark: fenced release */
    next_owner = filled(SMALL, 2);
    MPI_Win_fence(0, window);
    if (rank == 1)
        MPI_Put(&value, 8, MPI_BYTE, 0, 3, 8, MPI_BYTE, window); /* mark: fenced use */
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    return differs(next_owner, SMALL, 2);
}

/* In this communicator the two ranks have changed places. */
static bool locked(void)
{
    MPI_Comm reversed;
    MPI_Win window;
    uint64_t got[SMALL / 8];
    char *block = filled(SMALL, 1);
    MPI_Comm_split(WORLD, 0, peer, &reversed);
    MPI_Win_create(block, SMALL, 1, MPI_INFO_NULL, reversed, &window); /* mark: locked transfer */
    if (faulty && rank == 0)
        free(block); /* mark: locked release */
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        MPI_Get(got, SMALL, MPI_BYTE, 1, 0, SMALL, MPI_BYTE, window); /* mark: locked use */
        MPI_Win_unlock(1, window);
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&reversed);
    return rank == 1 && differs(got, SMALL, 1);
}

static bool afterwards(void)
{
    MPI_Win window;
    char *block = filled(SMALL, 1);
    MPI_Win_create(block, SMALL, 8, MPI_INFO_NULL, WORLD, &window); /* mark: afterwards transfer */
    MPI_Win_fence(0, window);
    MPI_Put(&value, 8, MPI_BYTE, peer, 3, 8, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    if (!faulty)
        MPI_Win_free(&window);
    free(block); /* mark: afterwards release */
    if (faulty)
        MPI_Win_free(&window);
    return false;
}

static bool other_part(void)
{
    MPI_Win window;
    MPI_Aint own, peers;
    char *kept = filled(LARGE, 1), *block = filled(LARGE, 1);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, kept, SMALL);
    MPI_Win_attach(window, block, SMALL); /* mark: other_part transfer */
    char *volatile attached = block;
    if (faulty)
        free(block); /* mark: other_part release */
    MPI_Get_address(kept, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, peer, 0, &peers, 1, MPI_AINT, peer, 0, WORLD, NO_STATUS);
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, window);
    MPI_Put(&value, 8, MPI_BYTE, peer, peers, 8, MPI_BYTE, window);
    MPI_Win_unlock(peer, window);
    MPI_Barrier(WORLD);
    MPI_Win_detach(window, attached);
    MPI_Win_detach(window, kept);
    MPI_Win_free(&window);
    return false;
}

MAIN(CASE(fenced), CASE(locked), CASE(afterwards), CASE(other_part))
