/* Buffers and exchanges for the programs that are run under --watch-access. See cases.h. */
#ifndef PENDING_H
#define PENDING_H

#include "../mpi/hazards/cases.h"

#ifndef __cplusplus
#include "../mpi/need.h"
#endif

#include <unistd.h>

/* Whole pages, whatever their size. */
#define PAGES (128 << 10)
#define PAGE_ALIGNED __attribute__((aligned(64 << 10)))
/* The arguments that follow a buffer, for a message to or from the peer. */
#define BYTES(count) count, MPI_BYTE, peer, 0, WORLD

enum { OLD = 1, NEW = 2 };

static inline char *new_pages(unsigned pattern)
{
    char *pages = (char *)aligned_alloc(getpagesize(), PAGES);
    fill_pattern(pages, PAGES, pattern);
    return pages;
}

/* GCC takes MPICH's MPI_STATUSES_IGNORE for an array of no elements, unless it cannot see it. */
static inline void wait_for_all(int count, MPI_Request *requests)
{
    MPI_Status *volatile ignored = MPI_STATUSES_IGNORE;
    MPI_Waitall(count, requests, ignored);
}

/* The peer's part in a receive: it sends only once rank 0 has reached meet_and_wait. */
static inline bool send_late(int size)
{
    MPI_Barrier(WORLD);
    send_pattern(size, NEW, 0);
    return false;
}

/* For two ranks that have each posted a receive. */
static inline void answer_and_wait(int size, MPI_Request *request)
{
    send_late(size);
    MPI_Wait(request, NO_STATUS);
}

#endif
