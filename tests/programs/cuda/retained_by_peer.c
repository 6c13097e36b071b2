/* Device memory that its owner freed and a peer's mappings keep. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "sharing.h"

enum { STEPS = 32, BLOCK = LARGE };

static long free_memory(void)
{
    size_t available, total;
    check(cudaMemGetInfo(&available, &total));
    MPI_Barrier(MPI_COMM_WORLD);
    return available;
}

/* At each step the owner shares a block and frees it. The peer closes it `lag` steps later. */
static int share_and_free(int lag)
{
    void *blocks[STEPS];
    long halfway = 0;
    for (int step = 0; step < STEPS; step++) {
        if (step == STEPS / 2)
            halfway = free_memory();
        blocks[step] = share(rank == OWNER ? new_block(BLOCK, NEW) : NULL);
        require(device_holds(blocks[step], SMALL, NEW) == OK, "read the block");
        MPI_Barrier(MPI_COMM_WORLD);
        if (step >= lag)
            close_mapping(blocks[step - lag]);
        free_block(blocks[step]);
    }
    long lost = halfway - free_memory();
    for (int step = STEPS - lag; lag < STEPS && step < STEPS; step++)
        close_mapping(blocks[step]);
    return lost >= STEPS / 4 * BLOCK ? LEAKED : OK;
}

static int never_closed(void)
{
    return share_and_free(STEPS);
}

static int closed_first(void)
{
    return share_and_free(0);
}

/* As a library's bounded cache does. What is retained does not grow. */
static int closed_late(void)
{
    return share_and_free(2);
}

CASES(
    /* Faulty. */
    {"never-closed", never_closed},
    /* Correct. */
    {"closed-first", closed_first},
    {"closed-late", closed_late},
)
