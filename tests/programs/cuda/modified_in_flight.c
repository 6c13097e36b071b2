/* The source of a queued upload changes before the GPU has read it. See cases.h. */
#define _GNU_SOURCE
#include "cases.h"

/* Uploads NEW bytes to one half of the device buffer and OTHER bytes to the other. */
static int upload_twice(void *(*next_source)(void), void (*after_upload)(void))
{
    char *halves[] = {device, (char *)device + LENGTH};
    keep_busy(stream);
    for (int half = 0; half < 2; half++) {
        void *source = memset(next_source(), half ? OTHER : NEW, LENGTH);
        check(cudaMemcpyAsync(halves[half], source, LENGTH, UPLOAD, stream)); /* mark: upload */
        if (after_upload)
            after_upload();
    }
    check(cudaStreamSynchronize(stream));
    return device_holds(halves[0], LENGTH, NEW) | device_holds(halves[1], LENGTH, OTHER);
}

static void *pinned_source(void)
{
    return host;
}

static void *pageable_source(void)
{
    static char source[LENGTH];
    return source;
}

static void wait_for_stream(void)
{
    check(cudaStreamSynchronize(stream));
}

/* A pool of two blocks. It prefers the first, unless an event says that the GPU still needs it. */
static cudaEvent_t last_use;

static void *from_pool(void)
{
    return (char *)host + (cudaEventQuery(last_use) == cudaErrorNotReady ? LENGTH : 0);
}

static void record_use(void)
{
    check(cudaEventRecord(last_use, stream));
}

static int upload_from_pool(void (*give_back)(void))
{
    check(cudaEventCreate(&last_use));
    int outcome = upload_twice(from_pool, give_back);
    check(cudaEventDestroy(last_use));
    return outcome;
}

static int refilled(void)
{
    return upload_twice(pinned_source, NULL);
}

static int refilled_after_wait(void)
{
    return upload_twice(pinned_source, wait_for_stream);
}

static int pageable_refilled(void)
{
    return upload_twice(pageable_source, NULL);
}

static int pool_reuses_early(void)
{
    return upload_from_pool(NULL);
}

static int pool_tracks_use(void)
{
    return upload_from_pool(record_use);
}

/* The stream itself orders this change after the upload. */
static void overwrite_in_stream(void)
{
    check(cudaMemsetAsync(host, 0, LENGTH, stream));
    wait_for_stream();
}

static int overwritten_in_stream(void)
{
    return upload_twice(pinned_source, overwrite_in_stream);
}

CASES(
    /* Faulty. */
    {"refilled", refilled},
    {"pool-reuses-early", pool_reuses_early},
    /* Correct. */
    {"refilled-after-wait", refilled_after_wait},
    {"pool-tracks-use", pool_tracks_use},
    {"pageable-refilled", pageable_refilled},
    {"overwritten-in-stream", overwritten_in_stream},
)
