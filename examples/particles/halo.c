/* The halo that goes wrong, although every call in it is legal.
 *
 * A new buffer gets the address of the freed one, but other pages. An MPI library that missed the
 * free goes on transferring the old pages, which it has registered with the network.
 */
#include "halo.h"

void resize_halo(struct halo *halo, size_t count)
{
    size_t bytes = count * sizeof(struct particle);
    check(cudaFreeHost(halo->outgoing));
    check(cudaFreeHost(halo->incoming));
    check(cudaHostAlloc(&halo->outgoing, bytes, cudaHostAllocDefault));
    check(cudaHostAlloc(&halo->incoming, bytes, cudaHostAllocDefault));
    halo->count = count;
}

void free_halo(struct halo *halo)
{
    check(cudaFreeHost(halo->outgoing));
    check(cudaFreeHost(halo->incoming));
}
