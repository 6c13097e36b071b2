/* The work of `stream` is held up, and that of a second stream overtakes it. */
#ifndef TWO_STREAMS_H
#define TWO_STREAMS_H

#include "cases.h"

enum order { UNORDERED, BY_EVENT };

static inline cudaStream_t second_stream(enum order order)
{
    static cudaStream_t second;
    static cudaEvent_t event;
    if (!second) {
        check(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
        check(cudaEventCreate(&event));
    }
    if (order == BY_EVENT) {
        check(cudaEventRecord(event, stream));
        check(cudaStreamWaitEvent(second, event, 0));
    }
    return second;
}

static inline void download_late(void *block)
{
    keep_busy(stream);
    check(cudaMemcpyAsync(host, block, LENGTH, DOWNLOAD, stream)); /* mark: download */
}

static inline void pack_late(void *block)
{
    keep_busy(stream);
    check(LAUNCH(kernels.pack, stream, ADDRESS(host), ADDRESS(block), LENGTH, 1)); /* mark: pack */
}

/* Did the late work bring the bytes that the block held when it was queued? */
static inline int late_work_saw(char byte)
{
    check(cudaStreamSynchronize(second_stream(UNORDERED)));
    check(cudaStreamSynchronize(stream));
    return holds(host, LENGTH, byte);
}

/* Defines a faulty case, and its twin with an event between the streams. */
#define WITH_TWIN(name) \
    static int name##_in(enum order order); \
    static int name(void) \
    { \
        return name##_in(UNORDERED); \
    } \
    static int name##_ordered(void) \
    { \
        return name##_in(BY_EVENT); \
    } \
    static int name##_in(enum order order)

#endif
