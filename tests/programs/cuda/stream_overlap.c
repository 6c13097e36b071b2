/* Two streams use the same bytes, and one writes them. See cases.h. */
#define _GNU_SOURCE
#include "two_streams.h"

static void clear(cudaStream_t queue, size_t length)
{
    check(cudaMemsetAsync(device, OTHER, length, queue)); /* mark: memset */
}

static void fill(cudaStream_t queue)
{
    check(LAUNCH(kernels.fill, queue, ADDRESS(device), LENGTH, OTHER)); /* mark: fill */
}

WITH_TWIN(memset_over_download)
{
    download_late(device);
    clear(second_stream(order), SMALL);
    return late_work_saw(OLD);
}

WITH_TWIN(memset_over_kernel)
{
    pack_late(device);
    clear(second_stream(order), LARGE);
    return late_work_saw(OLD);
}

WITH_TWIN(kernel_over_download)
{
    download_late(device);
    fill(second_stream(order));
    return late_work_saw(OLD);
}

/* As when a framework's pool hands out a tensor's bytes again. */
WITH_TWIN(kernel_over_kernel)
{
    pack_late(device);
    fill(second_stream(order));
    return late_work_saw(OLD);
}

/* The reader's output holds the wrong bytes already, so that it is seen to change nothing. */
WITH_TWIN(piece_of_a_pool)
{
    enum { PIECE = LARGE / 8 };
    CUdeviceptr output = ADDRESS(device), piece = output + 3 * PIECE;
    set_device(device, OTHER, PIECE);
    keep_busy(stream);
    check(LAUNCH(kernels.pack, stream, output, piece, PIECE, 1));           /* mark: read-piece */
    check(LAUNCH(kernels.fill, second_stream(order), piece, PIECE, OTHER)); /* mark: fill-piece */
    late_work_saw(OLD);
    return device_holds(device, PIECE, OLD);
}

static int both_read(void)
{
    download_late(device);
    check(LAUNCH(kernels.pack, second_stream(UNORDERED), ADDRESS(host) + LENGTH, ADDRESS(device),
                 LENGTH, 1));
    return late_work_saw(OLD);
}

static int halves_of_a_block(void)
{
    download_late((char *)device + LENGTH);
    fill(second_stream(UNORDERED));
    clear(second_stream(UNORDERED), LENGTH);
    return late_work_saw(OLD);
}

CASES(
    /* Faulty. */
    {"memset-over-download", memset_over_download},
    {"memset-over-kernel", memset_over_kernel},
    {"kernel-over-download", kernel_over_download},
    {"kernel-over-kernel", kernel_over_kernel},
    {"piece-of-a-pool", piece_of_a_pool},
    /* Correct. */
    {"memset-after-download", memset_over_download_ordered},
    {"memset-after-kernel", memset_over_kernel_ordered},
    {"kernel-after-download", kernel_over_download_ordered},
    {"kernel-after-kernel", kernel_over_kernel_ordered},
    {"piece-in-order", piece_of_a_pool_ordered},
    {"both-read", both_read},
    {"halves-of-a-block", halves_of_a_block},
)
