/* Memory pools. A free keeps the pages; a later wait, trim or destruction releases the host's. */
#include "work.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHUNK (32 * MIB)
#define CHUNKS 64

struct CUmemPoolHandle_st {
    CUmemoryPool next;
    char *start;
    char *device_storage; /* null in a host pool */
    ticket last_free;     /* until then, queued work may still use freed blocks */
    bool mapped[CHUNKS];
    cuuint64_t release_threshold;
    bool destroyed;
};

static CUmemoryPool pools;

static void trim(CUmemoryPool pool, size_t keep)
{
    if (is_pending(pool->last_free))
        return;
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
        if (!pool->destroyed || is_pending(pool->last_free) ||
            block_overlapping(pool->start, CHUNKS * CHUNK)) {
            link = &pool->next;
            continue;
        }
        trim(pool, 0);
        munmap(pool->start, CHUNKS * CHUNK);
        if (pool->device_storage)
            unmap_storage(pool->device_storage, CHUNKS * CHUNK);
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
    CUmemoryPool pool = calloc(1, sizeof *pool);
    if (!pool || !(pool->start = reserve_addresses(CHUNKS * CHUNK))) {
        free(pool);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
        !(pool->device_storage = map_storage(CHUNKS * CHUNK, ANONYMOUS, 0)))
        abort();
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

bool is_pooled(const struct block *block)
{
    return block && (block->kind == HOST_POOLED || block->kind == DEVICE_POOLED);
}

/* A freed address is handed out at once, so its new stream has to wait for the free. */
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t length, CUmemoryPool pool,
                                 CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    if (!pool || !length)
        return CUDA_ERROR_INVALID_VALUE;
    if (capture_of(stream))
        return CUDA_ERROR_NOT_SUPPORTED;
    char *start = first_gap(pool->start, CHUNKS * CHUNK, length), *device = pool->device_storage;
    if (!start || (!device && !map_chunks(pool, start - pool->start, length)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct block *block = add_block(device ? DEVICE_POOLED : HOST_POOLED, start, length, pool);
    if (device)
        block->storage = device + (start - pool->start);
    queue_marker(stream, pool->last_free);
    *address = (CUdeviceptr)start;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t length, CUstream stream)
{
    static const CUmemPoolProps properties = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    static CUmemoryPool default_pool;
    ENTER(LIVE_CONTEXT);
    CUresult result = default_pool ? CUDA_SUCCESS : cuMemPoolCreate(&default_pool, &properties);
    return result ?: cuMemAllocFromPoolAsync(address, length, default_pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    if (capture_of(stream))
        return CUDA_ERROR_NOT_SUPPORTED;
    struct block *block = block_overlapping((void *)address, 1);
    if (!is_pooled(block))
        return cuMemFree(address);
    if (block->start != (char *)address)
        return CUDA_ERROR_INVALID_VALUE;
    CUmemoryPool pool = block->owner;
    pool->last_free = queue_marker(stream, pool->last_free);
    remove_block(block);
    return CUDA_SUCCESS;
}
