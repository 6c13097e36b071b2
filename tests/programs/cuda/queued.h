/* Rank 0 queues a download of NEW bytes and sends its target. What lies between decides the case.
 */
#ifndef QUEUED_H
#define QUEUED_H

#include "cases.h"

static inline void queue_download(cudaStream_t queue)
{
    keep_busy(queue);
    check(cudaMemsetAsync(device, NEW, LENGTH, queue));
    check(cudaMemcpyAsync(host, device, LENGTH, DOWNLOAD, queue)); /* mark: download */
}

static inline int send_buffer(void *buffer)
{
    return MPI_Send(MESSAGE(buffer, LENGTH)); /* mark: send */
}

/* Defines a case in which rank 0 runs the block that follows, and then sends `buffer`. */
#define SEND_AFTER(name, buffer) \
    static void before_##name(void); \
    static int name(void) \
    { \
        if (rank == 1) \
            return expect_message(LENGTH, NEW); \
        before_##name(); \
        return send_buffer(buffer); \
    } \
    static void before_##name(void)

/* A blocking copy that has nothing to do with the message. */
static inline void read_other_bytes(void)
{
    check(device_holds((char *)device + LENGTH, SMALL, OLD));
}

static inline cudaStream_t blocking_stream(void)
{
    static cudaStream_t blocking;
    if (!blocking)
        check(cudaStreamCreate(&blocking));
    return blocking;
}

#endif
