/* A cure for halo.c: pin memory that comes from libc, whose releases the MPI library hears. */
#include "halo.h"
#include <unistd.h>

static void *allocate_pinned(size_t bytes)
{
    void *buffer = NULL;
    if (posix_memalign(&buffer, sysconf(_SC_PAGESIZE), bytes))
        check(cudaErrorMemoryAllocation);
    check(cudaHostRegister(buffer, bytes, cudaHostRegisterDefault));
    return buffer;
}

static void free_pinned(void *buffer)
{
    if (buffer)
        check(cudaHostUnregister(buffer));
    free(buffer);
}

void resize_halo(struct halo *halo, size_t count)
{
    free_halo(halo);
    halo->outgoing = allocate_pinned(count * sizeof(struct particle));
    halo->incoming = allocate_pinned(count * sizeof(struct particle));
    halo->count = count;
}

void free_halo(struct halo *halo)
{
    free_pinned(halo->outgoing);
    free_pinned(halo->incoming);
}
