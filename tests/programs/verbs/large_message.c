/* Sends 16 MiB, which cannot be registered in one piece under the usual locked-memory limits. */
#include "../mpi/hazards/cases.h"

#include <unistd.h>

#define SIZE (16 << 20)
#define HANG_SECONDS 90

/* Some stacks retry a failed registration for ever, even in MPI_Init. */
__attribute__((constructor)) static void limit_the_wait(void)
{
    alarm(HANG_SECONDS);
}

static bool large_message(void)
{
    char *buffer = filled(SIZE, rank);
    MPI_Bcast(buffer, SIZE, MPI_BYTE, 0, WORLD);
    return differs(buffer, SIZE, 0);
}

MAIN(CASE(large_message))
