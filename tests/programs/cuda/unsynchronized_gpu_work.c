/* MPI uses a buffer that queued GPU work has yet to use. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "queued.h"

static void wait_for_stream(void)
{
    check(cudaStreamSynchronize(stream));
}

static void queue_device_copy(void)
{
    char *source = (char *)device + LENGTH;
    set_device(source, NEW, LENGTH);
    keep_busy(stream);
    check(cudaMemcpyAsync(device, source, LENGTH, ON_DEVICE, stream)); /* mark: device-copy */
}

static void queue_memset(void)
{
    keep_busy(stream);
    check(cudaMemsetAsync(host, NEW, LENGTH, stream)); /* mark: memset */
}

static void queue_packing(void)
{
    set_device(device, NEW, LARGE);
    keep_busy(stream);
    check(LAUNCH(kernels.pack, stream, ADDRESS(host), ADDRESS(device), LENGTH, 2)); /* mark: pack */
}

SEND_AFTER(download, host)
{
    queue_download(stream);
}

SEND_AFTER(download_waited, host)
{
    queue_download(stream);
    wait_for_stream();
}

SEND_AFTER(device_copy, device)
{
    queue_device_copy();
}

SEND_AFTER(device_copy_waited, device)
{
    queue_device_copy();
    wait_for_stream();
}

SEND_AFTER(pinned_memset, host)
{
    queue_memset();
}

SEND_AFTER(pinned_memset_waited, host)
{
    queue_memset();
    wait_for_stream();
}

SEND_AFTER(packing_kernel, host)
{
    queue_packing();
}

SEND_AFTER(packing_kernel_waited, host)
{
    queue_packing();
    wait_for_stream();
}

/* Despite its name, cudaMemset only queues the work when the target is device memory. */
SEND_AFTER(device_memset, device)
{
    keep_busy(NULL);
    check(cudaMemset(device, NEW, LENGTH)); /* mark: device-memset */
}

SEND_AFTER(device_memset_waited, device)
{
    before_device_memset();
    check(cudaStreamSynchronize(NULL));
}

static int receive_over_upload(bool wait)
{
    if (rank == 1)
        return send_message(LENGTH, OTHER);
    keep_busy(stream);
    memset(host, NEW, LENGTH);
    check(cudaMemcpyAsync(device, host, LENGTH, UPLOAD, stream)); /* mark: upload */
    if (wait)
        wait_for_stream();
    MPI_Recv(MESSAGE(host, LENGTH), MPI_STATUS_IGNORE); /* mark: receive */
    wait_for_stream();
    return device_holds(device, LENGTH, NEW);
}

static int upload(void)
{
    return receive_over_upload(false);
}

static int upload_waited(void)
{
    return receive_over_upload(true);
}

/* These wait, but not for the download. */

SEND_AFTER(other_stream_waited, host)
{
    queue_download(stream);
    check(cudaStreamSynchronize(blocking_stream()));
}

SEND_AFTER(blocking_copy_elsewhere, host)
{
    read_other_bytes(); /* On a real driver, the first such copy of a process hides the damage. */
    queue_download(stream);
    read_other_bytes();
}

SEND_AFTER(event_recorded_early, host)
{
    cudaEvent_t event;
    check(cudaEventCreate(&event));
    check(cudaEventRecord(event, stream));
    queue_download(stream);
    check(cudaEventSynchronize(event));
    check(cudaEventDestroy(event));
}

SEND_AFTER(query_not_ready, host)
{
    queue_download(stream);
    require(cudaStreamQuery(stream) == cudaErrorNotReady, "find the stream busy");
}

SEND_AFTER(other_context_waited, host)
{
    CUcontext own, other;
    check(cuCtxGetCurrent(&own));
    check(cuCtxCreate(&other, NULL, 0, 0));
    check(cuCtxSetCurrent(own));
    queue_download(stream);
    check(cuCtxSetCurrent(other));
    check(cuCtxSynchronize());
    check(cuCtxSetCurrent(own));
}

SEND_AFTER(graph_launched, host)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue_download(stream);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph, 0));
    check(cudaGraphLaunch(executable, stream)); /* mark: graph-launch */
}

SEND_AFTER(graph_waited, host)
{
    before_graph_launched();
    wait_for_stream();
}

CASES(
    /* Faulty. */
    {"download", download},
    {"device-copy", device_copy},
    {"pinned-memset", pinned_memset},
    {"device-memset", device_memset},
    {"packing-kernel", packing_kernel},
    {"upload", upload},
    {"other-stream-waited", other_stream_waited},
    {"blocking-copy-elsewhere", blocking_copy_elsewhere},
    {"event-recorded-early", event_recorded_early},
    {"query-not-ready", query_not_ready},
    {"other-context-waited", other_context_waited},
    {"graph-launched", graph_launched},
    /* Correct. */
    {"download-waited", download_waited},
    {"device-copy-waited", device_copy_waited},
    {"pinned-memset-waited", pinned_memset_waited},
    {"device-memset-waited", device_memset_waited},
    {"packing-kernel-waited", packing_kernel_waited},
    {"upload-waited", upload_waited},
    {"graph-waited", graph_waited},
)
