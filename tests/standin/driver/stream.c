/* Streams, events, and the explicit waits. */
#include "work.h"
#include <stdlib.h>

struct CUevent_st {
    ticket recorded;
    unsigned long capture; /* in which it was last recorded, if any */
};

static CUresult wait_for(ticket work)
{
    finish_work(work);
    shrink_pools();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    ENTER(!context);
    finish_context(context ?: current_context());
    shrink_pools();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(LIVE_CONTEXT);
    if (!(*stream = calloc(1, sizeof **stream)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*stream)->context = current_context();
    (*stream)->non_blocking = flags & CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    return refuse_in_capture(stream) ?: wait_for(end_of_stream(stream));
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    return refuse_in_capture(stream) ?: poll_work(end_of_stream(stream));
}

/* Its work stays queued. */
CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    if (stream != stream_named(stream))
        return CUDA_ERROR_INVALID_VALUE;
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    (void)flags;
    ENTER(LIVE_CONTEXT);
    if (event->capture)
        stream_named(stream)->capture = event->capture;
    else
        queue_marker(stream, event->recorded);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    ENTER(LIVE_CONTEXT);
    *event = calloc(1, sizeof **event);
    return *event ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    if (capture_of(stream))
        *event = (struct CUevent_st){.capture = stream_named(stream)->capture};
    else
        *event = (struct CUevent_st){.recorded = queue_marker(stream, NO_WORK)};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    ENTER(ANY_CONTEXT);
    return poll_work(event->recorded);
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER(ANY_CONTEXT);
    return wait_for(event->recorded);
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER(ANY_CONTEXT);
    free(event);
    return CUDA_SUCCESS;
}
