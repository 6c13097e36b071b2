/* Correct programs: the many ways to order GPU work and MPI. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "queued.h"
#include <semaphore.h>

static cudaEvent_t event_after_download(void)
{
    static cudaEvent_t event;
    if (!event)
        check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    queue_download(stream);
    check(cudaEventRecord(event, stream));
    return event;
}

SEND_AFTER(device_waited, host)
{
    queue_download(stream);
    check(cudaDeviceSynchronize());
}

SEND_AFTER(event_waited, host)
{
    check(cudaEventSynchronize(event_after_download()));
}

SEND_AFTER(event_joins_streams, host)
{
    check(cudaStreamWaitEvent(blocking_stream(), event_after_download(), 0));
    check(cudaStreamSynchronize(blocking_stream()));
}

SEND_AFTER(event_queried, host)
{
    for (cudaEvent_t event = event_after_download(); cudaEventQuery(event) == cudaErrorNotReady;)
        continue;
}

SEND_AFTER(stream_queried, host)
{
    queue_download(stream);
    while (cudaStreamQuery(stream) == cudaErrorNotReady)
        continue;
}

SEND_AFTER(legacy_stream_waited, host)
{
    queue_download(blocking_stream());
    check(cudaStreamSynchronize(NULL));
}

SEND_AFTER(blocking_copy_waits, host)
{
    queue_download(blocking_stream());
    read_other_bytes();
}

SEND_AFTER(device_free_waits, host)
{
    void *block;
    check(cudaMalloc(&block, LARGE));
    queue_download(stream);
    check(cudaFree(block));
}

SEND_AFTER(pinned_free_waits, host)
{
    void *block;
    check(cudaHostAlloc(&block, LARGE, 0));
    queue_download(stream);
    check(cudaFreeHost(block));
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

/* No CUDA call waits here. */
SEND_AFTER(host_function_signals, host)
{
    static sem_t done;
    sem_init(&done, 0, 0);
    queue_download(stream);
    check(cudaLaunchHostFunc(stream, post, &done));
    while (sem_wait(&done))
        continue;
}

static char pageable[LENGTH];

SEND_AFTER(pageable_download, pageable)
{
    keep_busy(stream);
    check(cudaMemsetAsync(device, NEW, LENGTH, stream));
    check(cudaMemcpyAsync(pageable, device, LENGTH, DOWNLOAD, stream));
}

/* Both only read the buffer. */
SEND_AFTER(upload_and_send, host)
{
    keep_busy(stream);
    check(cudaMemcpyAsync(device, memset(host, NEW, LENGTH), LENGTH, UPLOAD, stream));
}

SEND_AFTER(download_beside_message, memset((char *)host + LENGTH, NEW, LENGTH))
{
    queue_download(stream);
}

SEND_AFTER(stream_ordered_free, host)
{
    keep_busy(stream);
    for (int use = 0; use < 2; use++) {
        void *block;
        check(cudaMallocAsync(&block, LENGTH, stream));
        check(cudaMemsetAsync(block, use ? OTHER : NEW, LENGTH, stream));
        check(cudaMemcpyAsync((char *)host + use * LENGTH, block, LENGTH, DOWNLOAD, stream));
        check(cudaFreeAsync(block, stream));
    }
    check(cudaStreamSynchronize(stream));
}

SEND_AFTER(capture_runs_nothing, host)
{
    cudaGraph_t graph;
    memset(host, NEW, LENGTH);
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    check(cudaMemcpyAsync(host, device, LENGTH, DOWNLOAD, stream));
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphDestroy(graph));
}

/* The halo is packed and waited for; the interior is computed while it travels. */
SEND_AFTER(kernel_overlaps_exchange, host)
{
    check(LAUNCH(kernels.fill, stream, ADDRESS(host), LENGTH, NEW));
    check(cudaStreamSynchronize(stream));
    keep_busy(stream);
    check(LAUNCH(kernels.fill, stream, ADDRESS(device), LARGE, OTHER));
}

/* With SYNC_MEMOPS, a plain memset has ended when it returns. */
static void clear_behind_work(void)
{
    keep_busy(NULL);
    check(cudaMemset(device, NEW, LENGTH));
}

SEND_AFTER(block_syncs_memops, device)
{
    const CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
    check(cuPointerSetAttribute(&(unsigned){1}, attribute, ADDRESS(device)));
    clear_behind_work();
    check(cuPointerSetAttribute(&(unsigned){0}, attribute, ADDRESS(device)));
}

SEND_AFTER(context_syncs_memops, device)
{
    check(cuCtxSetFlags(CU_CTX_SYNC_MEMOPS));
    clear_behind_work();
    check(cuCtxSetFlags(0));
}

CASES(
    {"device-waited", device_waited},
    {"event-waited", event_waited},
    {"event-joins-streams", event_joins_streams},
    {"event-queried", event_queried},
    {"stream-queried", stream_queried},
    {"legacy-stream-waited", legacy_stream_waited},
    {"blocking-copy-waits", blocking_copy_waits},
    {"device-free-waits", device_free_waits},
    {"pinned-free-waits", pinned_free_waits},
    {"host-function-signals", host_function_signals},
    {"pageable-download", pageable_download},
    {"upload-and-send", upload_and_send},
    {"download-beside-message", download_beside_message},
    {"stream-ordered-free", stream_ordered_free},
    {"capture-runs-nothing", capture_runs_nothing},
    {"kernel-overlaps-exchange", kernel_overlaps_exchange},
    {"block-syncs-memops", block_syncs_memops},
    {"context-syncs-memops", context_syncs_memops},
)
