/* Which pages a copy goes through, and when. */
#include "conformance.h"

/* Says whether a copy went through the pages now at `host` ("new") or others ("old"). */
const char *pages_used(bool upload, enum style style, char *host, size_t length)
{
    static CUdeviceptr device;
    static char scratch[4 * MIB], error[32];
    if (!device)
        device = on_device(sizeof scratch);
    MUST(cuMemcpyHtoD(device, memset(scratch, upload ? FROM_DEVICE : OLD, length), length));
    memset(host, NEW, length);
    /* The CPU reads a small upload only if the stream is idle, so leave nothing to timing. */
    MUST(cuCtxSynchronize());

    size_t height = 2, width = length / height;
    CUDA_MEMCPY2D rows = {.srcMemoryType = upload ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                          .dstMemoryType = upload ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
                          .srcHost = host,
                          .srcDevice = device,
                          .srcPitch = width,
                          .dstHost = host,
                          .dstDevice = device,
                          .dstPitch = width,
                          .WidthInBytes = width,
                          .Height = height};
    CUresult result;
    if (style == ROWS)
        result = cuMemcpy2D(&rows);
    else if (style == ASYNCHRONOUS)
        result = upload ? cuMemcpyHtoDAsync(device, host, length, NULL)
                        : cuMemcpyDtoHAsync(host, device, length, NULL);
    else
        result = upload ? cuMemcpyHtoD(device, host, length) : cuMemcpyDtoH(host, device, length);
    if (result != CUDA_SUCCESS) {
        snprintf(error, sizeof error, "error %d", result);
        return error;
    }
    MUST(cuCtxSynchronize());
    if (upload)
        MUST(cuMemcpyDtoH(scratch, device, length));

    size_t through_new = 0;
    for (size_t i = 0; i < length; i++)
        through_new += upload ? scratch[i] == NEW : host[i] == OLD;
    return through_new == length ? "new" : through_new ? "mixed" : "old";
}

void stale_registration(void)
{
    const size_t lengths[] = {2, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, MIB};
    const char *styles[] = {"blocking", "asynchronous", "2D"};
    char *stale = pageable(NULL, 3 * MIB, OLD) + MIB;
    MUST(cuMemHostRegister(stale, MIB, 0));
    pageable(stale, MIB, NEW);
    fact("register new memory at a stale address", "%d", cuMemHostRegister(stale, MIB, 0));
    for (int upload = 1; upload >= 0; upload--) {
        const char *direction = upload ? "upload" : "download";
        for (enum style style = BLOCKING; style <= ROWS; style++) {
            printf("stale %s, %s:", direction, styles[style]);
            for (size_t i = 0; i < COUNT(lengths); i++)
                printf(" %zu=%s", lengths[i], pages_used(upload, style, stale, lengths[i]));
            putchar('\n');
            fact("  inside", "%s", pages_used(upload, style, stale + 100, 256 * KIB));
            fact("  starting before", "%s", pages_used(upload, style, stale - 4 * KIB, MIB));
            fact("  enclosing", "%s", pages_used(upload, style, stale - 4 * KIB, 2 * MIB));
            fact("  running past", "%s", pages_used(upload, style, stale + 4 * KIB, MIB));
        }
    }
    char byte = 0;
    memset(stale, NEW, MIB);
    MUST(cuMemcpy((CUdeviceptr)&byte, (CUdeviceptr)stale, 1));
    fact("stale copy from host to host", "%s", byte == NEW ? "new" : "old");
    fact("unregister a stale address", "%d", cuMemHostUnregister(stale));
    fact("upload after that", "%s", pages_used(true, BLOCKING, stale, MIB));
}

/* Queues enough work that the last byte of `host` is certain to arrive late. */
static volatile char *start_download(char *host, CUdeviceptr device, size_t length, CUstream stream)
{
    host[length - 1] = OLD;
    for (int i = 0; i < 20; i++)
        MUST(cuMemcpyDtoHAsync(host, device, length - 1, stream));
    MUST(cuMemcpyDtoHAsync(host, device, length, stream));
    return host + length - 1;
}

static const char *progress(volatile char *last_byte)
{
    return *last_byte == FROM_DEVICE ? "done" : "pending";
}

void ordering(void)
{
    const size_t length = 4 * MIB;
    CUstream stream;
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUdeviceptr device = on_device(length);
    char *plain = pageable(NULL, length, OLD), *block = pinned(length), *other = pinned(length);

    volatile char *last = start_download(plain, device, length, stream);
    fact("asynchronous download to pageable memory", "%s", progress(last));
    last = start_download(block, device, length, stream);
    fact("asynchronous download to pinned memory", "%s", progress(last));
    MUST(cuStreamSynchronize(stream));
    fact("  after synchronizing", "%s", progress(last));
    last = start_download(block, device, length, stream);
    MUST(cuMemFreeHost(other));
    fact("  after freeing a block", "%s", progress(last));
    MUST(cuMemHostRegister(plain, length, 0));
    last = start_download(plain, device, length, stream);
    MUST(cuMemHostUnregister(plain));
    fact("  after unregistering", "%s", progress(last));
    MUST(cuStreamDestroy(stream));
}
