/* A function for loader.c, from a solver's serial build: it brings an MPI that does nothing. */
#include <stdio.h>

static int calls;

int MPI_Init(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    return calls++, 0;
}

int MPI_Finalize(void)
{
    return calls++, 0;
}

void solve(void)
{
    MPI_Init(NULL, NULL);
    MPI_Finalize();
    printf("solved with %d calls\n", calls);
}
