/* Built so that each thread has a default stream of its own. See cases.h. */
#define _GNU_SOURCE
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include <mpi.h>

#include "queued.h"
#include <pthread.h>

static void *download_in_thread(void *wait)
{
    check(cudaSetDevice(0));
    queue_download(NULL);
    if (wait)
        check(cudaStreamSynchronize(NULL));
    return NULL;
}

static void run_thread(bool wait)
{
    pthread_t thread;
    require(!pthread_create(&thread, NULL, download_in_thread, (void *)wait), "start a thread");
    pthread_join(thread, NULL);
}

/* Correct with the legacy default stream, which waits for every blocking one. */
SEND_AFTER(blocking_copy, host)
{
    queue_download(blocking_stream());
    read_other_bytes();
}

SEND_AFTER(own_stream_waited, host)
{
    queue_download(NULL);
    check(cudaStreamSynchronize(cudaStreamPerThread));
}

SEND_AFTER(own_blocking_copy, host)
{
    queue_download(NULL);
    read_other_bytes();
}

SEND_AFTER(legacy_stream_waited, host)
{
    queue_download(NULL);
    check(cudaStreamSynchronize(cudaStreamLegacy));
}

SEND_AFTER(other_thread_queued, host)
{
    run_thread(false);
    check(cudaStreamSynchronize(NULL));
}

SEND_AFTER(other_thread_waited, host)
{
    run_thread(true);
}

CASES(
    /* Faulty. */
    {"blocking-copy", blocking_copy},
    {"other-thread-queued", other_thread_queued},
    /* Correct. */
    {"own-stream-waited", own_stream_waited},
    {"own-blocking-copy", own_blocking_copy},
    {"legacy-stream-waited", legacy_stream_waited},
    {"other-thread-waited", other_thread_waited},
)
