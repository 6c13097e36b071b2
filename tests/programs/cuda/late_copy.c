/* Two lines copy one buffer, and only after many copies does the second get its turn. See cases.h.
 */
#define _GNU_SOURCE
#include <mpi.h>

#include "queued.h"

enum { EARLIER_COPIES = 5000 };

static void download_from_two_lines(void)
{
    memset(host, NEW, LENGTH);
    for (int i = 0; i < EARLIER_COPIES; i++) {
        check(cudaMemcpyAsync(host, device, SMALL, DOWNLOAD, stream));
        check(cudaStreamSynchronize(stream));
    }
    keep_busy(stream);
    check(cudaMemsetAsync(device, NEW, SMALL, stream));
    check(cudaMemcpyAsync(host, device, SMALL, DOWNLOAD, stream)); /* mark: second-line */
}

SEND_AFTER(second_line, host)
{
    download_from_two_lines();
}

SEND_AFTER(second_line_waited, host)
{
    download_from_two_lines();
    check(cudaStreamSynchronize(stream));
}

CASES(
    /* Faulty. */
    {"second-line", second_line},
    /* Correct. */
    {"second-line-waited", second_line_waited},
)
