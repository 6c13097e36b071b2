/* Device memory whose pages can be replaced at the same address, as a caching allocator does. */
#ifndef REMAPPING_H
#define REMAPPING_H

#include "cases.h"

static inline CUmemGenericAllocationHandle new_pages(void)
{
    CUmemGenericAllocationHandle pages;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    check(cuMemCreate(&pages, LARGE, &properties, 0));
    return pages;
}

static inline void *map_pages(CUdeviceptr block, CUmemGenericAllocationHandle pages)
{
    const CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!block)
        check(cuMemAddressReserve(&block, LARGE, 0, 0, 0));
    check(cuMemMap(block, LARGE, 0, pages, 0));
    check(cuMemSetAccess(block, LARGE, &grant, 1));
    return (void *)block;
}

/* The driver may give the new pages the handle of the old. */
static inline void replace_pages(void *block, CUmemGenericAllocationHandle old)
{
    check(cudaDeviceSynchronize());
    check(cuMemUnmap(ADDRESS(block), LARGE)); /* mark: unmap */
    check(cuMemRelease(old));
    map_pages(ADDRESS(block), new_pages());
}

static inline void map_again(void *block, CUmemGenericAllocationHandle pages)
{
    check(cudaDeviceSynchronize());
    check(cuMemUnmap(ADDRESS(block), LARGE));
    map_pages(ADDRESS(block), pages);
}

static inline void free_and_regain(void *block, size_t length)
{
    void *next;
    check(cudaFree(block)); /* mark: free-block */
    check(cudaMalloc(&next, length));
    require(next == block, "regain the address");
}

#endif
