/* Memsets. Even a blocking one only queues its work, unless the target is pinned host memory. */
#include "work.h"
#include <string.h>

void run_memset(const struct work *work)
{
    for (size_t row = 0; row < work->height; row++) {
        char *to = work->to.storage + row * work->to.pitch;
        if (work->pattern == REPEATED(work->pattern))
            memset(to, work->pattern, work->width);
        else
            for (size_t i = 0; i < work->width; i += sizeof work->pattern)
                memcpy(to + i, &work->pattern, sizeof work->pattern);
    }
}

static CUresult submit(CUdeviceptr to, size_t pitch, unsigned pattern, size_t width, size_t height,
                       CUstream stream, enum timing timing)
{
    ENTER(LIVE_CONTEXT);
    if (!width || !height)
        return CUDA_SUCCESS;
    struct work work = {.run = run_memset, .width = width, .height = height, .pattern = pattern};
    struct block *block;
    if (!find_side(&work.to, &block, to, pitch, &work) || !block)
        return CUDA_ERROR_INVALID_VALUE;
    return issue(stream, &work, on_device(block) && !syncs_memops(block) ? LATER : timing);
}

static CUresult submit_words(CUdeviceptr to, unsigned word, size_t count, CUstream stream,
                             enum timing timing)
{
    if (to % sizeof word)
        return CUDA_ERROR_INVALID_VALUE;
    return submit(to, 0, word, count * sizeof word, 1, stream, timing);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t count)
{
    return submit(to, 0, REPEATED(byte), count, 1, NULL, NOW);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned word, size_t count)
{
    return submit_words(to, word, count, NULL, NOW);
}

CUresult cuMemsetD2D8(CUdeviceptr to, size_t pitch, unsigned char byte, size_t width, size_t height)
{
    return submit(to, pitch, REPEATED(byte), width, height, NULL, NOW);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t count, CUstream stream)
{
    return submit(to, 0, REPEATED(byte), count, 1, stream, LATER);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t count, CUstream stream)
{
    return submit_words(to, word, count, stream, LATER);
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char byte, size_t width,
                           size_t height, CUstream stream)
{
    return submit(to, pitch, REPEATED(byte), width, height, stream, LATER);
}
