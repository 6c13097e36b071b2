/* The buffer of a freed request, and the arrays of a pending collective, end too soon. */
#include "cases.h"

#include <malloc.h>

static bool freed_request(void)
{
    if (rank == 1) {
        bool wrong = arrives_late_and_wrong(LARGE, 1);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
        return wrong;
    }
    MPI_Request request;
    char *block = filled(LARGE, 1);
    MPI_Isend(block, LARGE, MPI_BYTE, 1, 0, WORLD, &request); /* mark: freed_request transfer */
    MPI_Request_free(&request);
    if (faulty)
        free(block); /* mark: freed_request release */
    MPI_Barrier(WORLD);
    MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, NO_STATUS);
    if (!faulty)
        free(block);
    return false;
}

static int *pair(int first, int second)
{
    int *both = malloc(2 * sizeof *both);
    both[0] = first, both[1] = second;
    return both;
}

/* Losing these arrays does no harm in the libraries tested, which no program may count on. */
static bool counts(void)
{
    static int all[2];
    static const int places[] = {0, 1};
    MPI_Request it;
    int *each = pair(1, 1);
    MPI_Iallgatherv(&rank, 1, MPI_INT, all, each, places, MPI_INT, WORLD, &it); /* mark: counts transfer */
    complete_unless_faulty(&it);
    free(each); /* mark: counts release */
    complete_if_faulty(&it);
    return all[1] != 1;
}

static bool datatypes(void)
{
    static int out[2], in[2];
    static const int each[] = {1, 1}, at[] = {0, sizeof(int)};
    MPI_Request it;
    MPI_Datatype *types = malloc(2 * sizeof *types);
    types[0] = types[1] = MPI_INT;
    MPI_Ialltoallw(out, each, at, types, in, each, at, types, WORLD, &it); /* mark: datatypes transfer */
    complete_unless_faulty(&it);
    MPI_Datatype *volatile freed = types;
    free(freed); /* mark: datatypes release */
    /* The same handles again, so that a library which reads them late does not crash. */
    MPI_Datatype *volatile next_owner = malloc(2 * sizeof *types);
    next_owner[0] = next_owner[1] = MPI_INT;
    complete_if_faulty(&it);
    return false;
}

static __attribute__((noinline)) void start_gather(MPI_Request *it)
{
    static int all[2];
    static const int each[] = {1, 1};
    int places[] = {0, 1};
    MPI_Igatherv(&rank, 1, MPI_INT, all, each, places, MPI_INT, 0, WORLD, it); /* mark: displacements transfer */
    complete_unless_faulty(it);
}

static bool displacements(void)
{
    MPI_Request request;
    start_gather(&request);
    complete_if_faulty(&request);
    return false;
}

/* Freed blocks stay mapped, and are overwritten as their next owner would. */
__attribute__((constructor)) static void keep_the_heap(void)
{
    mallopt(M_MMAP_THRESHOLD, 16 * LARGE);
    mallopt(M_TRIM_THRESHOLD, 64 * LARGE);
    mallopt(M_PERTURB, 1);
}

MAIN(CASE(freed_request), CASE(counts), CASE(datatypes), CASE(displacements))
