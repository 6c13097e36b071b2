/* Host memory from virtual memory management and from pools. */
#include "conformance.h"

static const CUmemLocation host_node = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
static const CUmemAccessDesc grants[] = {
    {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
    {{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
};

void virtual_memory(void)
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

void pools(void)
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
