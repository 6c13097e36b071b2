/* A download is sent with no wait, and harmless work lies beside it in its stream. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "queued.h"

#define BEYOND(buffer) ((char *)(buffer) + LENGTH)

SEND_AFTER(small_download_after, host)
{
    queue_download(stream);
    check(cudaMemcpyAsync(BEYOND(host), BEYOND(device), 8, DOWNLOAD, stream));
}

SEND_AFTER(small_upload_after, host)
{
    static char pageable[64];
    queue_download(stream);
    check(cudaMemcpyAsync(BEYOND(device), pageable, sizeof pageable, UPLOAD, stream));
}

SEND_AFTER(many_downloads_after, host)
{
    queue_download(stream);
    for (int row = 0; row < 300; row++)
        check(cudaMemcpyAsync(BEYOND(host) + row * 2 * SMALL, device, SMALL, DOWNLOAD, stream));
}

SEND_AFTER(managed_argument_before, host)
{
    void *managed;
    check(cudaMallocManaged(&managed, SMALL, cudaMemAttachGlobal));
    check(LAUNCH(kernels.fill, stream, ADDRESS(managed), SMALL, OTHER));
    queue_download(stream);
}

static void do_nothing(void *unused)
{
    (void)unused;
}

SEND_AFTER(host_function_before, host)
{
    check(cudaLaunchHostFunc(stream, do_nothing, NULL));
    queue_download(stream);
}

SEND_AFTER(host_function_after, host)
{
    queue_download(stream);
    check(cudaLaunchHostFunc(stream, do_nothing, NULL));
}

/* The host does learn of the download's end from a flag that follows it. */
SEND_AFTER(flag_polled, host)
{
    volatile char *flag = BEYOND(host);
    queue_download(stream);
    check(cudaMemcpyAsync((char *)flag, device, 1, DOWNLOAD, stream));
    check(cudaLaunchHostFunc(stream, do_nothing, NULL)); /* Or the stand-in would never begin. */
    while (*flag != NEW)
        continue;
}

CASES(
    /* Faulty. */
    {"small-download-after", small_download_after},
    {"small-upload-after", small_upload_after},
    {"many-downloads-after", many_downloads_after},
    {"managed-argument-before", managed_argument_before},
    {"host-function-before", host_function_before},
    {"host-function-after", host_function_after},
    /* Correct. */
    {"flag-polled", flag_polled},
)
