/* Registers one buffer with two adapters that give it the same key. On mock_verbs.c.
 *
 *   ./two_adapters STEP...
 *
 * A step is `replace`, which gives the buffer new pages, or one of `register`, `deregister` and
 * `send` with the number of an adapter, as in `send:1`.
 */
#define _GNU_SOURCE
#include "mock_verbs.h"

#include <cuda_runtime.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LENGTH = 1 << 20, SHARED_KEY = 1 };

static char *buffer;
static struct ibv_mr *regions[MOCK_ADAPTERS];

static bool map(void)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (buffer ? MAP_FIXED_NOREPLACE : 0);
    buffer = mmap(buffer, LENGTH, PROT_READ | PROT_WRITE, flags, -1, 0);
    return buffer != MAP_FAILED;
}

static bool take(const char *step)
{
    if (!strcmp(step, "replace"))
        return munmap(buffer, LENGTH) == 0 && map(); /* mark: release */
    const int adapter = step[strlen(step) - 1] == '1';
    if (strstr(step, "send:") == step)
        return mock_send(regions[adapter], buffer, LENGTH) == 0;
    if (strstr(step, "deregister:") == step)
        return ibv_dereg_mr(regions[adapter]) == 0;
    /* A line for each, so that a finding shows which one it blames. */
    if (!strcmp(step, "register:0"))
        regions[0] = ibv_reg_mr(&mock_domains[0], buffer, LENGTH, 0); /* mark: register:0 */
    else if (!strcmp(step, "register:1"))
        regions[1] = ibv_reg_mr(&mock_domains[1], buffer, LENGTH, 0); /* mark: register:1 */
    else
        return false;
    return regions[adapter]->lkey == SHARED_KEY;
}

int main(int argc, char **argv)
{
    /* The CUDA call starts the trace. */
    if (cudaFree(NULL) != cudaSuccess || !map())
        return 2;
    for (int i = 1; i < argc; i++) {
        if (!take(argv[i])) {
            fprintf(stderr, "could not %s\n", argv[i]);
            return 2;
        }
    }
    return 0;
}
