/* Allocates under 32 frames, and prints nanoseconds for each allocation. The frees are not timed.
 *
 *   deep pinned|heap ITERATIONS
 */
#include "timing.h"

#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With main, libc's frames and the loop, that makes 32. */
#define DEPTH 27
/* The stand-in driver searches its live blocks, so they are few. */
#define BATCH 8

static double batch(bool pinned)
{
    void *volatile blocks[BATCH];
    double start = wall_nanoseconds();
    for (int i = 0; i < BATCH; i++) {
        if (!pinned)
            blocks[i] = malloc(4096);
        else if (cuMemHostAlloc((void **)&blocks[i], 4096, 0))
            abort();
    }
    double each = (wall_nanoseconds() - start) / BATCH;
    for (int i = 0; i < BATCH; i++)
        pinned ? (void)cuMemFreeHost(blocks[i]) : free(blocks[i]);
    return each;
}

__attribute__((noinline)) static double loop(bool pinned, long iterations)
{
    double best = 1e18;
    long batches = iterations / ROUNDS / BATCH;
    for (int round = 0; round < ROUNDS; round++) {
        double sum = 0;
        for (long i = 0; i < batches; i++)
            sum += batch(pinned);
        best = sum / batches < best ? sum / batches : best;
    }
    return best;
}

__attribute__((noinline)) static double descend(int depth, bool pinned, long iterations)
{
    volatile double each = depth ? descend(depth - 1, pinned, iterations) : loop(pinned, iterations);
    return each;
}

int main(int argc, char **argv)
{
    CUcontext context;
    void *neighbour;
    if (argc != 3)
        return 2;
    /* While a neighbour lives, the driver maps nothing, so its own time hides little. */
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuMemHostAlloc(&neighbour, 4096, 0))
        return 1;
    printf("result %f 0\n", descend(DEPTH, strcmp(argv[1], "heap"), atol(argv[2])));
    return 0;
}
