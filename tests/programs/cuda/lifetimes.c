/* Makes, uses and ends pinned host memory by every route of the driver API. A correct program.
 *
 * Usage: lifetimes linked|dlsym|procaddress|procaddress-ptds, the way to reach the driver.
 * Prints `made CALL 0xADDRESS LENGTH` and `ended CALL 0xADDRESS` for comparison with a trace,
 * and at last `CASE ok`, `CASE STALE` or `CASE error N`.
 */
#include "driver_table.h"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALL = 4096, LARGE = 2 << 20 };

static const char *case_name;
static const CUmemLocation host_node = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
static const CUmemAccessDesc grants[] = {
    {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
    {{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
};

static void check(CUresult result)
{
    if (result != CUDA_SUCCESS) {
        printf("%s error %d\n", case_name, result);
        exit(0);
    }
}

static void round_trip(char *block, size_t length)
{
    static char pattern;
    CUdeviceptr device;
    check(driver.cuMemAlloc(&device, length));
    check(driver.cuMemcpyHtoD(device, memset(block, ++pattern, length), length));
    check(driver.cuMemcpyDtoHAsync(memset(block, 0, length), device, length, NULL));
    check(driver.cuStreamSynchronize(NULL));
    check(driver.cuMemFree(device));
    if (block[0] != pattern || memcmp(block, block + 1, length - 1)) {
        printf("%s STALE\n", case_name);
        exit(0);
    }
}

static void made(const char *call, void *block, size_t length)
{
    printf("made %s %p %zu\n", call, block, length);
    round_trip(block, length);
}

static void ended(const char *call, void *block)
{
    printf("ended %s %p\n", call, block);
}

static void *host_alloc(size_t length)
{
    void *block;
    check(driver.cuMemHostAlloc(&block, length, 0)); /* mark: host-alloc */
    made("cuMemHostAlloc", block, length);
    return block;
}

static void free_host(void *block)
{
    check(driver.cuMemFreeHost(block)); /* mark: free-host */
    ended("cuMemFreeHost", block);
}

static void *host_register(void)
{
    void *block = aligned_alloc(SMALL, LARGE);
    check(driver.cuMemHostRegister(block, LARGE, 0)); /* mark: register */
    made("cuMemHostRegister", block, LARGE);
    return block;
}

static void allocations(void)
{
    free_host(host_alloc(SMALL));
    free_host(host_alloc(LARGE));
    void *block;
    check(driver.cuMemAllocHost(&block, LARGE)); /* mark: alloc-host */
    made("cuMemAllocHost", block, LARGE);
    free_host(block);
}

static void registration(void)
{
    void *block = host_register();
    check(driver.cuMemHostUnregister(block)); /* mark: unregister */
    ended("cuMemHostUnregister", block);
    free(block);
}

static void virtual_memory(void)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = host_node};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    check(driver.cuMemCreate(&handle, LARGE, &properties, 0));
    check(driver.cuMemAddressReserve(&address, LARGE, 0, 0, 0));
    check(driver.cuMemMap(address, LARGE, 0, handle, 0)); /* mark: map */
    check(driver.cuMemSetAccess(address, LARGE, grants, 2));
    made("cuMemMap", (void *)address, LARGE);
    check(driver.cuMemUnmap(address, LARGE)); /* mark: unmap */
    ended("cuMemUnmap", (void *)address);
    check(driver.cuMemRelease(handle));
    check(driver.cuMemAddressFree(address, LARGE));
}

static CUdeviceptr pool_alloc(CUmemoryPool pool)
{
    CUdeviceptr address;
    check(driver.cuMemAllocFromPoolAsync(&address, LARGE, pool, NULL)); /* mark: pool-alloc */
    check(driver.cuStreamSynchronize(NULL));
    made("cuMemAllocFromPoolAsync", (void *)address, LARGE);
    return address;
}

static void host_pool(void)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = host_node};
    CUmemoryPool pool;
    check(driver.cuMemPoolCreate(&pool, &properties));
    check(driver.cuMemPoolSetAccess(pool, grants, 1));
    /* Leaves the release of the pages to the trim and the destruction. */
    cuuint64_t threshold = UINT64_MAX;
    check(driver.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));

    CUdeviceptr address = pool_alloc(pool);
    check(driver.cuMemFreeAsync(address, NULL)); /* mark: free-async */
    ended("cuMemFreeAsync", (void *)address);
    check(driver.cuStreamSynchronize(NULL));
    check(driver.cuMemPoolTrimTo(pool, 0)); /* mark: pool-trim */

    address = pool_alloc(pool);
    check(driver.cuMemFree(address)); /* mark: pool-free */
    ended("cuMemFree", (void *)address);
    check(driver.cuMemPoolDestroy(pool)); /* mark: pool-destroy */
}

static void retain_primary(void)
{
    CUcontext context;
    check(driver.cuDevicePrimaryCtxRetain(&context, 0));
    check(driver.cuCtxSetCurrent(context));
}

static void ended_with_context(const char *call, void *allocated, void *registered)
{
    ended(call, allocated);
    ended(call, registered);
    free(registered);
}

static void teardowns(void)
{
    void *in_primary = host_alloc(LARGE), *registered_in_primary = host_register();

    CUcontext context;
    check(driver.cuCtxCreate(&context, NULL, 0, 0));
    void *allocated = host_alloc(LARGE), *registered = host_register();
    check(driver.cuCtxDestroy(context)); /* mark: context-destroy */
    ended_with_context("cuCtxDestroy", allocated, registered);

    /* Neither that nor a release which leaves a reference ends the primary context's memory. */
    retain_primary();
    check(driver.cuDevicePrimaryCtxRelease(0));
    round_trip(in_primary, LARGE);
    check(driver.cuDevicePrimaryCtxRelease(0)); /* mark: primary-release */
    ended_with_context("cuDevicePrimaryCtxRelease", in_primary, registered_in_primary);

    retain_primary();
    allocated = host_alloc(LARGE), registered = host_register();
    check(driver.cuDevicePrimaryCtxReset(0)); /* mark: primary-reset */
    ended_with_context("cuDevicePrimaryCtxReset", allocated, registered);
}

int main(int argc, char **argv)
{
    if (argc != 2 || !load_driver(argv[1])) {
        fputs("usage: lifetimes linked|dlsym|procaddress|procaddress-ptds (CUDA 13)\n", stderr);
        return 2;
    }
    case_name = argv[1];
    check(driver.cuInit(0));
    retain_primary();
    allocations();
    registration();
    virtual_memory();
    host_pool();
    teardowns();
    printf("%s ok\n", case_name);
    return 0;
}
