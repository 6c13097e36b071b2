/* Host registrations. They are known by address alone, which is how they come to be stale. */
#include "driver.h"

CUresult cuMemHostRegister(void *address, size_t length, unsigned flags)
{
    (void)flags;
    ENTER(LIVE_CONTEXT);
    if (!address || !length)
        return CUDA_ERROR_INVALID_VALUE;
    struct block *known = block_overlapping(address, length);
    if (known)
        return known->kind == REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                         : CUDA_ERROR_INVALID_VALUE;
    add_block(REGISTERED, address, length, NULL)->pin = pin_pages(address, length);
    return CUDA_SUCCESS;
}

void end_registration(struct block *block)
{
    finish_all_work();
    unpin_pages(block->pin);
    remove_block(block);
}

CUresult cuMemHostUnregister(void *address)
{
    ENTER(LIVE_CONTEXT);
    struct block *block = block_starting_at(address, REGISTERED);
    if (!block)
        return block_overlapping(address, 1) ? CUDA_ERROR_INVALID_VALUE
                                             : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    end_registration(block);
    return CUDA_SUCCESS;
}
