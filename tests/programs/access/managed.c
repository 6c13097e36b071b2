/* The host reads managed memory that a queued kernel fills. See ../cuda/cases.h. */
#define _GNU_SOURCE
#include "../cuda/cases.h"

static int fill_and_read(bool waits)
{
    void *managed;
    check(cudaMallocManaged(&managed, LENGTH, cudaMemAttachGlobal));
    memset(managed, OLD, LENGTH);
    keep_busy(stream);
    check(LAUNCH(kernels.fill, stream, ADDRESS(managed), LENGTH, NEW)); /* mark: kernel */
    if (waits)
        check(cudaStreamSynchronize(stream));
    char seen = ((volatile char *)managed)[0]; /* mark: read */
    check(cudaStreamSynchronize(stream));
    int outcome = seen == NEW ? holds(managed, LENGTH, NEW) : WRONG;
    check(cudaFree(managed));
    return outcome;
}

static int read_early(void)
{
    return fill_and_read(false);
}

static int read_after_wait(void)
{
    return fill_and_read(true);
}

/* The kernel is given the whole block, but uses only the half that the host leaves alone. */
static int halves(void)
{
    char *managed;
    check(cudaMallocManaged((void **)&managed, 2 * LARGE, cudaMemAttachGlobal));
    keep_busy(stream);
    check(LAUNCH(kernels.fill, stream, ADDRESS(managed), LARGE, NEW));
    memset(managed + LARGE, OTHER, LARGE);
    check(cudaStreamSynchronize(stream));
    int outcome = holds(managed, LARGE, NEW) | holds(managed + LARGE, LARGE, OTHER);
    check(cudaFree(managed));
    return outcome;
}

CASES({"read-early", read_early}, {"read-after-wait", read_after_wait}, {"halves", halves})
