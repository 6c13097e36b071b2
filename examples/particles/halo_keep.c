/* A cure for halo.c: allocate once, at the largest size, so that the pages never change. */
#include "halo.h"

void resize_halo(struct halo *halo, size_t count)
{
    if (!halo->outgoing) {
        size_t bytes = MAX_PARTICLES * sizeof(struct particle);
        check(cudaHostAlloc(&halo->outgoing, bytes, cudaHostAllocDefault));
        check(cudaHostAlloc(&halo->incoming, bytes, cudaHostAllocDefault));
    }
    halo->count = count;
}

void free_halo(struct halo *halo)
{
    check(cudaFreeHost(halo->outgoing));
    check(cudaFreeHost(halo->incoming));
}
