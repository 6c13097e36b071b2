/* Virtual memory management. Pages belong to a handle and outlive each mapping of it. */
#include "driver.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct handle {
    CUmemAllocationProp properties;
    size_t length;
    int file;
    unsigned references; /* the program's, and one per mapping */
};

static bool whole_units(size_t length)
{
    return length && length % UNIT == 0;
}

static void drop_reference(struct handle *handle)
{
    if (--handle->references == 0) {
        close(handle->file);
        free(handle);
    }
}

/* Is the range made of whole mappings, with no gap? */
static bool wholly_mapped(char *start, size_t length)
{
    char *end = start + length;
    for (struct block *block; start < end; start += block->length)
        if (!(block = block_starting_at(start, HOST_MAPPING)) &&
            !(block = block_starting_at(start, DEVICE_MAPPING)))
            return false;
    return length && start == end;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags which)
{
    (void)properties, (void)which;
    *granularity = UNIT;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t length, size_t alignment,
                             CUdeviceptr hint, unsigned long long flags)
{
    (void)hint;
    ENTER(ANY_CONTEXT);
    if (!whole_units(length) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (alignment > UNIT)
        return CUDA_ERROR_NOT_SUPPORTED;
    *address = (CUdeviceptr)reserve_addresses(length);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t length)
{
    ENTER(ANY_CONTEXT);
    if (block_overlapping((void *)address, length) || munmap((void *)address, length))
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *created, size_t length,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER(ANY_CONTEXT);
    if (!whole_units(length) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    struct handle *handle = malloc(sizeof *handle);
    if (!handle)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = (struct handle){*properties, length, new_page_file(length), 1};
    *created = (uintptr_t)handle;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER(ANY_CONTEXT);
    drop_reference((struct handle *)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    *properties = ((struct handle *)handle)->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t length, size_t offset,
                  CUmemGenericAllocationHandle mapped, unsigned long long flags)
{
    ENTER(ANY_CONTEXT);
    struct handle *handle = (struct handle *)mapped;
    if (!handle || length != handle->length || offset || flags ||
        block_overlapping((void *)address, length))
        return CUDA_ERROR_INVALID_VALUE;
    char *storage = map_storage(length, handle->file, 0);
    if (!storage)
        return CUDA_ERROR_OUT_OF_MEMORY;
    bool device = handle->properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    add_block(device ? DEVICE_MAPPING : HOST_MAPPING, (char *)address, length, handle)->storage =
        storage;
    handle->references++;
    return CUDA_SUCCESS;
}

/* The pages appear in the process only here, once the host is granted access. */
CUresult cuMemSetAccess(CUdeviceptr address, size_t length, const CUmemAccessDesc *grants,
                        size_t count)
{
    ENTER(ANY_CONTEXT);
    if (!wholly_mapped((char *)address, length))
        return CUDA_ERROR_INVALID_VALUE;
    bool for_host = false;
    for (size_t i = 0; i < count; i++)
        for_host |= grants[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    for (size_t done = 0; for_host && done < length;) {
        struct block *block = block_overlapping((char *)address + done, 1);
        if (block->kind != HOST_MAPPING)
            return CUDA_ERROR_NOT_SUPPORTED;
        if (!map_pages(block->start, block->length, ((struct handle *)block->owner)->file))
            return CUDA_ERROR_OUT_OF_MEMORY;
        done += block->length;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t length)
{
    ENTER(ANY_CONTEXT);
    if (!wholly_mapped((char *)address, length))
        return CUDA_ERROR_INVALID_VALUE;
    finish_all_work();
    for (struct block *block; (block = block_overlapping((void *)address, length));) {
        if (block->kind == HOST_MAPPING)
            drop_pages(block->start, block->length);
        unmap_storage(block->storage, block->length);
        drop_reference(block->owner);
        remove_block(block);
    }
    return CUDA_SUCCESS;
}
