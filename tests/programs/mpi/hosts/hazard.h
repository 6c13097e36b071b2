/* The programs in this directory do something hard on a preload, and then meet one hazard. */
#ifndef HAZARD_H
#define HAZARD_H

#include "../pages.h"
#include "../pattern.h"

#define MESSAGE (256 << 10)

/* Sends one half of a buffer to the other half. Threads need tags of their own. */
#define SEND_TO_SELF(buffer, half, tag)                                                       \
    do {                                                                                      \
        fill_pattern(buffer, half, tag);                                                      \
        MPI_Sendrecv(buffer, half, MPI_BYTE, 0, tag, buffer + half, half, MPI_BYTE, 0, tag,   \
                     MPI_COMM_SELF, MPI_STATUS_IGNORE);                                       \
        NEED(count_wrong_words(buffer + half, half, tag) == 0);                               \
    } while (0)

/* Transfers from an address whose pages were replaced behind libc's back. */
static inline void meet_hazard(void)
{
    char *buffer = mmap(NULL, 2 * MESSAGE, READ_WRITE, ANONYMOUS, -1, 0);
    SEND_TO_SELF(buffer, MESSAGE, 1); /* mark: first use */
    raw_syscall(SYS_mmap, buffer, MESSAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1);
    SEND_TO_SELF(buffer, MESSAGE, 2); /* mark: use */
    printf("survived\n");
    fflush(stdout);
}

#endif
