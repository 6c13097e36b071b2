/* Streams. They all feed one queue, so a wait for any of them is a wait for all. */
#include "driver.h"
#include <stdlib.h>

CUresult cuCtxSynchronize(void)
{
    ENTER(LIVE_CONTEXT);
    finish_copies();
    shrink_pools();
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    (void)flags;
    ENTER(LIVE_CONTEXT);
    *stream = malloc(1);
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    (void)stream;
    return cuCtxSynchronize();
}

CUresult cuStreamQuery(CUstream stream)
{
    return cuStreamSynchronize(stream);
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    free(stream);
    return CUDA_SUCCESS;
}
