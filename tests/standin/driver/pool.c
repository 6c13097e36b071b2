/* Host memory pools. A free keeps the pages; a later wait, trim or destruction releases them. */
#include "driver.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK (32 * MIB)
#define CHUNKS 64

struct CUmemPoolHandle_st {
    CUmemoryPool next;
    char *start;
    bool mapped[CHUNKS];
    cuuint64_t release_threshold;
    bool destroyed;
};

static CUmemoryPool pools;

static void trim(CUmemoryPool pool, size_t keep)
{
    size_t held = 0;
    for (size_t i = 0; i < CHUNKS; i++)
        held += pool->mapped[i] * CHUNK;
    for (size_t i = 0; i < CHUNKS; i++) {
        char *chunk = pool->start + i * CHUNK;
        if (pool->mapped[i] && held - CHUNK >= keep && !block_overlapping(chunk, CHUNK)) {
            drop_pages(chunk, CHUNK);
            pool->mapped[i] = false;
            held -= CHUNK;
        }
    }
}

/* A destroyed pool lasts until its last block is freed. */
static void remove_destroyed_pools(void)
{
    for (CUmemoryPool *link = &pools, pool; (pool = *link);) {
        if (!pool->destroyed || block_overlapping(pool->start, CHUNKS * CHUNK)) {
            link = &pool->next;
            continue;
        }
        trim(pool, 0);
        munmap(pool->start, CHUNKS * CHUNK);
        *link = pool->next;
        free(pool);
    }
}

void shrink_pools(void)
{
    remove_destroyed_pools();
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        trim(pool, pool->release_threshold);
}

static bool map_chunks(CUmemoryPool pool, size_t offset, size_t length)
{
    for (size_t i = offset / CHUNK; i * CHUNK < offset + length; i++) {
        if (pool->mapped[i])
            continue;
        int file = new_page_file(CHUNK);
        pool->mapped[i] = map_pages(pool->start + i * CHUNK, CHUNK, file);
        close(file);
        if (!pool->mapped[i])
            return false;
    }
    return true;
}

CUresult cuMemPoolCreate(CUmemoryPool *created, const CUmemPoolProps *properties)
{
    ENTER(ANY_CONTEXT);
    if (properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUmemoryPool pool = calloc(1, sizeof *pool);
    if (!pool || !(pool->start = reserve_addresses(CHUNKS * CHUNK))) {
        free(pool);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pool->next = pools;
    *created = pools = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants, size_t count)
{
    return pool && grants && count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER(ANY_CONTEXT);
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return CUDA_ERROR_NOT_SUPPORTED;
    pool->release_threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    ENTER(ANY_CONTEXT);
    trim(pool, keep);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    ENTER(ANY_CONTEXT);
    pool->destroyed = true;
    remove_destroyed_pools();
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t length, CUmemoryPool pool,
                                 CUstream stream)
{
    (void)stream;
    ENTER(LIVE_CONTEXT);
    if (!pool || !length)
        return CUDA_ERROR_INVALID_VALUE;
    char *start = first_gap(pool->start, CHUNKS * CHUNK, length);
    if (!start || !map_chunks(pool, start - pool->start, length))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)add_block(POOLED, start, length, pool)->start;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    (void)stream;
    ENTER(LIVE_CONTEXT);
    struct block *block = block_starting_at((void *)address, POOLED);
    if (!block)
        return cuMemFree(address);
    finish_copies();
    remove_block(block);
    return CUDA_SUCCESS;
}
