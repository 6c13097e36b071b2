/* A pool's block is freed in one stream while another has yet to use it. See cases.h. */
#define _GNU_SOURCE
#include "two_streams.h"

static int free_under(void (*use_late)(void *), enum order order)
{
    void *block, *next;
    cudaStream_t second = second_stream(UNORDERED);
    check(cudaMallocAsync(&block, LENGTH, second)); /* mark: allocate */
    check(cudaMemsetAsync(block, NEW, LENGTH, second));
    check(cudaStreamSynchronize(second));
    use_late(block);
    check(cudaFreeAsync(block, second_stream(order))); /* mark: free */
    check(cudaMallocAsync(&next, LENGTH, second));
    require(next == block, "regain the address");
    check(cudaMemsetAsync(next, OTHER, LENGTH, second));
    int outcome = late_work_saw(NEW);
    check(cudaFreeAsync(next, second));
    return outcome;
}

WITH_TWIN(under_download)
{
    return free_under(download_late, order);
}

WITH_TWIN(under_kernel)
{
    return free_under(pack_late, order);
}

CASES(
    /* Faulty. */
    {"under-download", under_download},
    {"under-kernel", under_kernel},
    /* Correct. */
    {"after-download", under_download_ordered},
    {"after-kernel", under_kernel_ordered},
)
