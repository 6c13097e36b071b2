/* Transfers heap blocks of every origin and gives them back, whichever allocator serves them. */
#define _GNU_SOURCE
#include "hazard.h"

#include <malloc.h>

#define ROUNDS 10

static void send_and_free(char *block)
{
    NEED(block);
    SEND_TO_SELF(block, MESSAGE, 0);
    free(block); /* mark: free */
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    for (int round = 0; round < ROUNDS; round++) {
        send_and_free(malloc(2 * MESSAGE)); /* mark: malloc */
        send_and_free(calloc(2, MESSAGE));
        send_and_free(realloc(strdup("small"), 2 * MESSAGE));
        send_and_free(memalign(4096, 2 * MESSAGE));

        char *pages = mmap(NULL, 2 * MESSAGE, READ_WRITE, ANONYMOUS, -1, 0);
        SEND_TO_SELF(pages, MESSAGE, 0);
        munmap(pages, 2 * MESSAGE); /* mark: munmap */
    }
    meet_hazard();
    MPI_Finalize();
    return 0;
}
