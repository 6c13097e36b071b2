/* The address ranges that the driver knows. Any other address is pageable host memory. */
#include "driver.h"
#include <stdlib.h>

static struct block *blocks;

struct block *add_block(enum kind kind, char *start, size_t length, void *owner)
{
    struct block *block = malloc(sizeof *block);
    if (!block)
        abort();
    static unsigned long long last_id;
    bool dies_with_context =
        kind == HOST || kind == DEVICE || kind == MANAGED || kind == REGISTERED || kind == IMPORTED;
    *block = (struct block){
        .next = blocks,
        .start = start,
        .length = length,
        .kind = kind,
        .context = dies_with_context ? current_context() : NULL,
        .storage = start,
        .pin = NO_PIN,
        .owner = owner,
        .id = ++last_id,
    };
    return blocks = block;
}

void remove_block(struct block *block)
{
    struct block **link = &blocks;
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    free(block);
}

struct block *block_overlapping(const void *start, size_t length)
{
    const char *first = start;
    struct block *block = blocks;
    while (block && (first >= block->start + block->length || first + length <= block->start))
        block = block->next;
    return block;
}

struct block *block_starting_at(const void *start, enum kind kind)
{
    struct block *block = block_overlapping(start, 1);
    return block && block->start == start && block->kind == kind ? block : NULL;
}

struct block *block_of_context(CUcontext context)
{
    struct block *block = blocks;
    while (block && block->context != context)
        block = block->next;
    return block;
}

/* Takes null for pageable memory. */
bool on_device(const struct block *block)
{
    return block &&
           (block->kind == DEVICE || block->kind == MANAGED || block->kind == DEVICE_MAPPING ||
            block->kind == DEVICE_POOLED || block->kind == IMPORTED);
}

/* The lowest place for `length` bytes in the `room` bytes at `start`, or null. */
char *first_gap(char *start, size_t room, size_t length)
{
    enum { ALIGNMENT = 512 };
    for (size_t offset = 0; offset <= room && length <= room - offset;) {
        struct block *obstacle = block_overlapping(start + offset, length);
        if (!obstacle)
            return start + offset;
        offset = round_up(obstacle->start + obstacle->length - start, ALIGNMENT);
    }
    return NULL;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(ANY_CONTEXT);
    struct block *block = block_overlapping((void *)address, 1);
    if (!block)
        return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = on_device(block) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = block->id;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = block->kind == MANAGED;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        *(unsigned *)value = 3; /* read and write */
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    ENTER(ANY_CONTEXT);
    struct block *block = block_overlapping((void *)address, 1);
    if (!block || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    block->sync_memops = *(const bool *)value;
    return CUDA_SUCCESS;
}

/* Has a plain copy or memset of this block ended when its call returns? */
bool syncs_memops(const struct block *block)
{
    return block->sync_memops || current_context()->sync_memops;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *on_device, void *address, unsigned flags)
{
    ENTER(LIVE_CONTEXT);
    *on_device = (CUdeviceptr)address;
    return !flags && block_overlapping(address, 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *length, CUdeviceptr address)
{
    ENTER(LIVE_CONTEXT);
    struct block *block = block_overlapping((void *)address, 1);
    if (start)
        *start = block ? (CUdeviceptr)block->start : 0;
    if (length)
        *length = block ? block->length : 0;
    return block ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* Counts what this process keeps alive, its IPC mappings included. A real driver counts for all. */
CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    ENTER(LIVE_CONTEXT);
    *available = *total = (size_t)80 << 30;
    for (struct block *block = blocks; block; block = block->next)
        if (on_device(block) && block->kind != MANAGED)
            *available -= block->length < *available ? block->length : *available;
    return CUDA_SUCCESS;
}
