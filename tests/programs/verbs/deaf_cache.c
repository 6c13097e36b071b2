/* A cache of registrations by address that has no hooks, as NCCL's is, on mock_verbs.c.
 *
 * Usage: deaf_cache ROUTE BUFFERS [evict]. Registers, releases and allocates again so many times,
 * and prints how many of the buffers were sent through an earlier one's registration. With
 * `evict`, each registration ends a little after its release.
 */
#define _GNU_SOURCE
#include "mock_verbs.h"

#include <cuda_runtime.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LENGTH = 2 << 20, MOST = 64 };

static const char *route;
static struct ibv_mr *cache[MOST];

static bool is_route(const char *name)
{
    return !strcmp(route, name);
}

static void *allocate(void *last)
{
    static void *buffer;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (last && is_route("fixed") ? MAP_FIXED_NOREPLACE : 0);
    if (is_route("cudaFreeHost"))
        cudaHostAlloc(&buffer, LENGTH, 0);
    else if (is_route("free"))
        buffer = malloc(LENGTH);
    else if (last && is_route("madvise"))
        buffer = last;
    else
        buffer = mmap(last, LENGTH, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (!buffer || buffer == MAP_FAILED)
        exit(2);
    return memset(buffer, 1, LENGTH);
}

static void release(void *buffer)
{
    if (is_route("cudaFreeHost"))
        cudaFreeHost(buffer); /* mark: cudaFreeHost */
    else if (is_route("free"))
        free(buffer); /* mark: free */
    else if (is_route("madvise"))
        madvise(buffer, LENGTH, MADV_DONTNEED); /* mark: madvise */
    else
        munmap(buffer, LENGTH); /* mark: munmap */
}

/* Returns whether the cache had the address already. */
static bool send(int number, void *buffer)
{
    int place = 0;
    while (place < number && !(cache[place] && cache[place]->addr == buffer))
        place++;
    struct ibv_mr *region = cache[place] = cache[place] ?: ibv_reg_mr(NULL, buffer, LENGTH, 0);
    mock_send(region, buffer, LENGTH);
    return place < number;
}

int main(int argc, char **argv)
{
    int stale = 0;
    void *buffer = NULL;
    route = argv[1];
    mallopt(M_MMAP_THRESHOLD, LENGTH / 2);
    cudaFree(NULL);
    for (int number = 0; number < atoi(argv[2]) && number < MOST; number++) {
        buffer = allocate(buffer);
        stale += send(number, buffer);
        release(buffer);
        if (argc > 3 && cache[number] && !ibv_dereg_mr(cache[number]))
            cache[number] = NULL;
    }
    printf("%d stale\n", stale);
    return 0;
}
