/* Prints what a CUDA driver does with pinned memory, one `name: observed value` line per fact.
 *
 * conformance.expected is the output on a real driver, and the stand-in must print the same.
 * To renew it on a machine with a GPU:
 *
 *     nvcc tests/standin/conformance.c -lcuda -o conformance
 *     ./conformance >tests/standin/conformance.expected
 */
#define _GNU_SOURCE
#include "observe.h"
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MUST(call) must(call, #call)
/* Reports the result of a call, the mapping calls it made on `address`, and what they left. */
#define EFFECT(name, call, address) (forget_calls(), effect(name, call, address))

enum { OLD = 1, NEW = 2, FROM_DEVICE = 3 };

static void must(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS) {
        fact("failed", "%s gave %d", call, result);
        exit(1);
    }
}

static void effect(const char *name, CUresult result, const void *address)
{
    fact(name, "%d; %s; %s", result, calls_on(address), state_of(address));
}

static const char *sameness(const void *first, const void *second)
{
    return first == second ? "same address" : "other address";
}

static char *pinned(size_t length)
{
    void *block;
    MUST(cuMemHostAlloc(&block, length, 0));
    return block;
}

static char *pageable(void *address, size_t length, int byte)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    return memset(mmap(address, length, PROT_READ | PROT_WRITE, flags, -1, 0), byte, length);
}

static CUdeviceptr on_device(size_t length)
{
    CUdeviceptr block;
    MUST(cuMemAlloc(&block, length));
    MUST(cuMemcpyHtoD(block, pageable(NULL, length, FROM_DEVICE), length));
    MUST(cuCtxSynchronize());
    return block;
}

static void allocation_and_release(void)
{
    const size_t lengths[] = {4 * KIB, MIB, MIB + KIB, 3 * MIB + KIB, 4 * MIB, 64 * MIB};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        fact("block", "%zu KiB", lengths[i] / KIB);
        forget_calls();
        char *block = pinned(lengths[i]);
        fact("  allocate", "%s", calls_on(block));
        int page = hold_page(block);
        EFFECT("  free", cuMemFreeHost(block), block);
        char *next = pinned(lengths[i]);
        fact("  allocate again", "%s, %s", sameness(block, next), compare_page(page, next));
        MUST(cuMemFreeHost(next));
    }
}

static void neighbours(void)
{
    char *first = pinned(4 * KIB), *second = pinned(4 * KIB);
    fact("distance between small blocks", "%td", second - first);
    int page = hold_page(first);
    EFFECT("free beside a neighbour", cuMemFreeHost(first), first);
    char *next = pinned(4 * KIB);
    fact("allocate beside a neighbour", "%s, %s", sameness(first, next), compare_page(page, next));
    MUST(cuMemFreeHost(next));
    EFFECT("free the last neighbour", cuMemFreeHost(second), second);

    first = pinned(MIB), second = pinned(MIB);
    fact("distance between 1 MiB blocks", "%td", second - first);
    first = pinned(MIB + 1), second = pinned(MIB + 1);
    fact("distance between larger blocks", "%td", second - first);

    *first = NEW;
    int status;
    if (fork() == 0)
        _exit(*first);
    wait(&status);
    fact("a forked child reads a block", "%d", WIFEXITED(status) && WEXITSTATUS(status) == NEW);
}

static void device_addresses(void)
{
    CUdeviceptr first, second;
    MUST(cuMemAlloc(&first, 4 * MIB));
    EFFECT("free device memory", cuMemFree(first), (void *)first);
    MUST(cuMemAlloc(&second, 4 * MIB));
    fact("device memory after device memory", "%s", sameness((void *)first, (void *)second));
    MUST(cuMemFree(second));
    fact("host memory after device memory", "%s", sameness((void *)first, pinned(4 * MIB)));
}

static void misuse(void)
{
    char *block = pinned(4 * MIB), *plain = pageable(NULL, 2 * MIB, OLD);
    CUdeviceptr device = on_device(2 * MIB);
    fact("unregister unknown memory", "%d", cuMemHostUnregister(plain));
    fact("free unknown memory as host", "%d", cuMemFreeHost(plain));
    fact("register no bytes", "%d", cuMemHostRegister(plain, 0, 0));
    fact("register part of a page", "%d", cuMemHostRegister(plain, 100, 0));
    fact("register other bytes of that page", "%d", cuMemHostRegister(plain + 200, 100, 0));
    fact("register overlapping bytes", "%d", cuMemHostRegister(plain + 50, 100, 0));
    fact("unregister an inner address", "%d", cuMemHostUnregister(plain + 10));
    EFFECT("free registered memory as host", cuMemFreeHost(plain), plain);
    fact("free device memory as host", "%d", cuMemFreeHost((void *)device));
    fact("free an inner address", "%d", cuMemFreeHost(block + 4 * KIB));
    fact("register a pinned block", "%d", cuMemHostRegister(block, MIB, 0));
    EFFECT("unregister a pinned block", cuMemHostUnregister(block), block);
    EFFECT("free a pinned block as device", cuMemFree((CUdeviceptr)block), block);
    EFFECT("unregister", cuMemHostUnregister(plain), plain);
    fact("unregister twice", "%d", cuMemHostUnregister(plain));
    fact("free null as host", "%d", cuMemFreeHost(NULL));
    cuMemFreeHost(block);
    fact("free twice", "%d", cuMemFreeHost(block));
}

enum style { BLOCKING, ASYNCHRONOUS, ROWS };

/* Says whether a copy went through the pages now at `host` ("new") or others ("old"). */
static const char *pages_used(bool upload, enum style style, char *host, size_t length)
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

static void stale_registration(void)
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

static void ordering(void)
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

static const CUmemLocation host_node = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
static const CUmemAccessDesc grants[] = {
    {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
    {{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
};

static void virtual_memory(void)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = host_node};
    size_t length;
    MUST(cuMemGetAllocationGranularity(&length, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    fact("VMM granularity", "%zu", length);
    CUmemGenericAllocationHandle handle;
    MUST(cuMemCreate(&handle, length, &properties, 0));
    CUmemAllocationProp reported;
    MUST(cuMemGetAllocationPropertiesFromHandle(&reported, handle));
    fact("VMM location of a handle", "%d", reported.location.type);

    CUdeviceptr address;
    MUST(cuMemAddressReserve(&address, length, 0, 0, 0));
    char *host = (char *)address;
    EFFECT("VMM map", cuMemMap(address, length, 0, handle, 0), host);
    EFFECT("VMM access for the device", cuMemSetAccess(address, length, &grants[0], 1), host);
    EFFECT("VMM access for the host", cuMemSetAccess(address, length, &grants[1], 1), host);
    fact("VMM vmsplice", "%s", compare_page(hold_page(host), host));
    fact("VMM upload", "%s", pages_used(true, BLOCKING, host, length));
    EFFECT("VMM unmap", cuMemUnmap(address, length), host);
    MUST(cuMemMap(address, length, 0, handle, 0));
    MUST(cuMemSetAccess(address, length, grants, COUNT(grants)));
    fact("VMM bytes survive mapping the handle again", "%d", *host == NEW);
    EFFECT("VMM release while mapped", cuMemRelease(handle), host);
    EFFECT("VMM context reset", cuDevicePrimaryCtxReset(0), host);
    EFFECT("VMM unmap after release", cuMemUnmap(address, length), host);
    EFFECT("VMM free the addresses", cuMemAddressFree(address, length), host);
}

static char *from_pool(CUmemoryPool pool)
{
    CUdeviceptr block;
    forget_calls();
    MUST(cuMemAllocFromPoolAsync(&block, 4 * MIB, pool, NULL));
    MUST(cuStreamSynchronize(NULL));
    return (char *)block;
}

static void pools(void)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = host_node};
    CUmemoryPool pool;
    MUST(cuMemPoolCreate(&pool, &properties));
    MUST(cuMemPoolSetAccess(pool, grants, 1));
    char *block = from_pool(pool);
    fact("pool allocate", "%s", calls_on(block));
    fact("pool vmsplice", "%s", compare_page(hold_page(block), block));
    fact("pool upload", "%s", pages_used(true, BLOCKING, block, MIB));
    EFFECT("pool free", cuMemFreeAsync((CUdeviceptr)block, NULL), block);
    EFFECT("pool synchronize", cuStreamSynchronize(NULL), block);

    cuuint64_t keep_everything = UINT64_MAX;
    MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything));
    char *next = from_pool(pool);
    fact("pool allocate again", "%s, %s", sameness(block, next), calls_on(next));
    MUST(cuMemFreeAsync((CUdeviceptr)next, NULL));
    EFFECT("pool synchronize below the threshold", cuStreamSynchronize(NULL), next);
    EFFECT("pool trim", cuMemPoolTrimTo(pool, 0), next);
    block = from_pool(pool);
    EFFECT("pool blocking free", cuMemFree((CUdeviceptr)block), block);
    EFFECT("pool destroy", cuMemPoolDestroy(pool), block);

    MUST(cuMemPoolCreate(&pool, &properties));
    block = from_pool(pool);
    EFFECT("pool destroy with a live block", cuMemPoolDestroy(pool), block);
    EFFECT("pool free after destroy", cuMemFreeAsync((CUdeviceptr)block, NULL), block);
    EFFECT("pool synchronize after destroy", cuStreamSynchronize(NULL), block);
}

static void use_primary(void)
{
    CUcontext primary;
    MUST(cuDevicePrimaryCtxRetain(&primary, 0));
    MUST(cuCtxSetCurrent(primary));
}

static void tear_down(const char *name, CUresult (*end_context)(void))
{
    void *portable;
    MUST(cuMemHostAlloc(&portable, 4 * MIB, CU_MEMHOSTALLOC_PORTABLE));
    char *block = pinned(4 * MIB), *plain = pageable(NULL, 2 * MIB, OLD);
    MUST(cuMemHostRegister(plain, MIB, 0));
    MUST(cuMemHostRegister(plain + MIB, MIB, CU_MEMHOSTREGISTER_PORTABLE));
    forget_calls();
    fact(name, "%d", end_context());
    /* What becomes of the reservation depends on what else the driver kept in it. */
    fact("  first call on a block", "%.*s", (int)strcspn(calls_on(block), ","), calls_on(block));
    fact("  block readable", "%d", !strcmp(state_of(block), "readable"));
    fact("  portable block readable", "%d", !strcmp(state_of(portable), "readable"));
    fact("  registered memory", "%s; %s", calls_on(plain), state_of(plain));
    unsigned flags;
    int active;
    MUST(cuDevicePrimaryCtxGetState(0, &flags, &active));
    fact("  primary context active", "%d", active);
    use_primary();
    fact("  unregister", "%d", cuMemHostUnregister(plain));
    fact("  unregister portable", "%d", cuMemHostUnregister(plain + MIB));
}

static CUresult destroy_current(void)
{
    CUcontext context;
    MUST(cuCtxGetCurrent(&context));
    return cuCtxDestroy(context);
}

static CUresult reset_primary(void)
{
    return cuDevicePrimaryCtxReset(0);
}

static CUresult release_primary(void)
{
    return cuDevicePrimaryCtxRelease(0);
}

static void teardown(void)
{
    tear_down("final release of the primary context", release_primary);
    use_primary();
    tear_down("earlier release of the primary context", release_primary);
    tear_down("reset of the primary context", reset_primary);
    char *survivor = pinned(4 * MIB);
    CUcontext context;
    MUST(cuCtxCreate(&context, NULL, 0, 0));
    tear_down("destruction of a context", destroy_current);
    fact("  block of another context", "%s", state_of(survivor));
    void *block;
    MUST(reset_primary());
    fact("allocate in a reset context", "%d", cuMemHostAlloc(&block, MIB, 0));
    MUST(cuCtxSetCurrent(NULL));
    fact("allocate with no context", "%d", cuMemHostAlloc(&block, MIB, 0));
}

static void look_up(const char *name, int version, int flags, const char *symbol)
{
    void *function = NULL;
    CUdriverProcAddressQueryResult status;
    CUresult result = cuGetProcAddress(name, &function, version, flags, &status);
    const char *found = function == dlsym(RTLD_DEFAULT, symbol) ? symbol : "another function";
    printf("look up %s at %d with flags %d: %d; status %d; %s\n", name, version, flags, result,
           status, function ? found : "null");
}

static void lookups(void)
{
    look_up("cuGetProcAddress", 11030, 0, "cuGetProcAddress");
    look_up("cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2");
    look_up("cuMemFreeHost", 2000, 0, "cuMemFreeHost");
    look_up("cuMemFreeHost", 13000, 2, "cuMemFreeHost");
    look_up("cuMemHostRegister", 6050, 0, "cuMemHostRegister_v2");
    look_up("cuMemHostRegister_v2", 13000, 0, "cuMemHostRegister_v2");
    look_up("cuMemcpyHtoD", 3020, 0, "cuMemcpyHtoD_v2");
    look_up("cuMemcpyHtoD", 3020, 2, "cuMemcpyHtoD_v2");
    look_up("cuMemcpyHtoD", 7000, 2, "cuMemcpyHtoD_v2_ptds");
    look_up("cuMemcpyAsync", 13000, 0, "cuMemcpyAsync");
    look_up("cuMemcpyAsync", 13000, 2, "cuMemcpyAsync_ptsz");
    look_up("cuCtxCreate", 3020, 0, "cuCtxCreate_v2");
    look_up("cuCtxCreate", 13000, 0, "cuCtxCreate_v4");
    look_up("cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset");
    look_up("cuMemCreate", 10000, 0, "cuMemCreate");
    look_up("cuMemFreeHost", 99000, 0, "cuMemFreeHost");
}

static void write_combined(void)
{
    void *block;
    forget_calls();
    MUST(cuMemHostAlloc(&block, 4 * MIB, CU_MEMHOSTALLOC_WRITECOMBINED));
    fact("write-combined allocate", "%s", calls_on(block));
    fact("write-combined vmsplice", "%s", compare_page(hold_page(block), block));
    EFFECT("write-combined free", cuMemFreeHost(block), block);
}

int main(void)
{
    void (*const topics[])(void) = {
        allocation_and_release,
        neighbours,
        write_combined,
        device_addresses,
        misuse,
        stale_registration,
        ordering,
        virtual_memory,
        pools,
        teardown,
        lookups,
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    int failures = 0;
    /* A process per topic, so that none inherits the address layout left by another. */
    for (size_t i = 0; i < COUNT(topics); i++) {
        if (fork() == 0) {
            MUST(cuInit(0));
            use_primary();
            topics[i]();
            exit(0);
        }
        int status;
        wait(&status);
        if (status != 0) {
            fact("failed", "topic %zu ended with wait status %d", i, status);
            failures++;
        }
    }
    return failures != 0;
}
