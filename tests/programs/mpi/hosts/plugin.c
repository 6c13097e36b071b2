/* Functions for loader.c. */
#include "hazard.h"

void start(void)
{
    MPI_Init(NULL, NULL);
}

/* Two builds of this library have the same code at the same place, but from different lines. */
void transfer(void)
{
    char *buffer = malloc(2 * MESSAGE);
#ifndef REBUILT
    SEND_TO_SELF(buffer, MESSAGE, 0); /* mark: original */
#else
    SEND_TO_SELF(buffer, MESSAGE, 0); /* mark: rebuilt */
#endif
    free(buffer);
}

void finish(void)
{
    meet_hazard();
    MPI_Finalize();
}

void start_and_finish(void)
{
    start();
    finish();
}
