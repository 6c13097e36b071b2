/* Purges many chunks under one registration, as an allocator does, and sends one. On mock_verbs.c.
 *
 *   ./many_releases FIRST STEP COUNT SENT [LAST]
 *
 * Releases COUNT chunks, STEP apart from chunk FIRST on, and then chunk LAST if that is given.
 * Sends chunk SENT, and prints its address.
 */
#define _GNU_SOURCE
#include "mock_verbs.h"

#include <cuda_runtime.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { CHUNK = 64 << 10, SPARE_CHUNKS = 16 };

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "could not %s\n", what);
        exit(2);
    }
}

int main(int argc, char **argv)
{
    require(argc == 5 || argc == 6, "understand the arguments");
    size_t first = atol(argv[1]), step = atol(argv[2]), count = atol(argv[3]);
    size_t length = (first + step * count + SPARE_CHUNKS) * CHUNK;
    require(cudaFree(NULL) == cudaSuccess, "start CUDA, and with it the trace");

    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char(*chunks)[CHUNK] = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, -1, 0);
    require(chunks != MAP_FAILED, "map the chunks");
    struct ibv_mr *region = ibv_reg_mr(NULL, chunks, length, 0); /* mark: registration */

    int error = 0;
    for (size_t i = 0; i < count; i++)
        error |= madvise(chunks[first + i * step], CHUNK, MADV_DONTNEED); /* mark: purge */
    if (argc == 6)
        error |= madvise(chunks[atol(argv[5])], CHUNK, MADV_DONTNEED); /* mark: last */
    require(!error, "release the chunks");

    char *sent = chunks[atol(argv[4])];
    require(mock_send(region, sent, CHUNK) == 0, "send");
    printf("%p\n", sent);
    return ibv_dereg_mr(region);
}
