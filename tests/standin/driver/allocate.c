/* Pinned, device and managed blocks. The first two take the lowest free addresses of one
 * reservation. */
#include "driver.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENA_LENGTH (512 * MIB)
#define LARGEST_SHARING_BLOCK MIB
#define SMALLEST_HOST_BLOCK_APART (64 * MIB)

/* Memory that is made and released as a whole: one large block, or a unit of small ones. */
struct span {
    struct span *next;
    char *start, *storage;
    size_t length;
    enum kind kind;
    unsigned flags;
    CUcontext context;
    bool shared, own_reservation;
    int file; /* ANONYMOUS until the span is exported */
};

static struct span *spans;
static char *arena;

bool reserve_arena(void)
{
    return (arena = reserve_addresses(ARENA_LENGTH));
}

static char *place_in_arena(size_t length)
{
    for (char *start = arena; start + length <= arena + ARENA_LENGTH; start += UNIT) {
        struct span *span = spans;
        while (span && (start >= span->start + span->length || start + length <= span->start))
            span = span->next;
        if (!span)
            return start;
    }
    return NULL;
}

static char *give_storage(const struct span *span)
{
    if (span->kind == DEVICE)
        return map_storage(span->length, ANONYMOUS, 0);
    bool from_file = span->kind == MANAGED || span->flags & CU_MEMHOSTALLOC_WRITECOMBINED;
    int file = from_file ? new_page_file(span->length) : ANONYMOUS;
    bool mapped = map_pages(span->start, span->length, file);
    if (from_file)
        close(file);
    return mapped ? alias_storage(span->start, span->length) : NULL;
}

static void discard_span(struct span *span)
{
    if (span->own_reservation && span->start)
        munmap(span->start, span->length);
    if (span->file != ANONYMOUS)
        close(span->file);
    free(span);
}

static struct span *new_span(enum kind kind, size_t length, unsigned flags)
{
    struct span *span = malloc(sizeof *span);
    if (!span)
        return NULL;
    bool shared = length <= LARGEST_SHARING_BLOCK;
    *span = (struct span){
        .next = spans,
        .length = length <= UNIT ? UNIT : round_up(length, getpagesize()),
        .kind = kind,
        .flags = flags,
        .context = current_context(),
        .shared = shared,
        .file = ANONYMOUS,
    };
    if (kind == DEVICE || (kind == HOST && length < SMALLEST_HOST_BLOCK_APART))
        span->start = place_in_arena(span->length);
    span->own_reservation = !span->start;
    if (span->own_reservation)
        span->start = reserve_addresses(span->length);
    if (span->start && (span->storage = give_storage(span)))
        return spans = span;
    discard_span(span);
    return NULL;
}

static struct span *span_with_room(enum kind kind, size_t length, unsigned flags)
{
    for (struct span *span = spans; span && length <= LARGEST_SHARING_BLOCK; span = span->next)
        if (span->shared && span->kind == kind && span->flags == flags &&
            span->context == current_context() && first_gap(span->start, span->length, length))
            return span;
    return new_span(kind, length, flags);
}

static CUresult allocate(enum kind kind, void **address, size_t length, unsigned flags)
{
    ENTER(LIVE_CONTEXT);
    if (!address || !length)
        return CUDA_ERROR_INVALID_VALUE;
    struct span *span = length < PTRDIFF_MAX ? span_with_room(kind, length, flags) : NULL;
    if (!span)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *start = span->shared ? first_gap(span->start, span->length, length) : span->start;
    add_block(kind, start, length, span)->storage = span->storage + (start - span->start);
    *address = start;
    return CUDA_SUCCESS;
}

void free_allocation(struct block *block)
{
    struct span *span = block->owner, **link = &spans;
    finish_all_work();
    remove_block(block);
    if (span->shared && block_overlapping(span->start, span->length))
        return;
    while (*link != span)
        link = &(*link)->next;
    *link = span->next;
    unmap_storage(span->storage, span->length);
    if (span->kind != DEVICE)
        drop_pages(span->start, span->length);
    discard_span(span);
}

/* The file that holds a device block's bytes, open for as long as the block's span lives. */
int file_of_allocation(const struct block *block, size_t *offset)
{
    struct span *span = block->owner;
    if (span->file == ANONYMOUS)
        span->file = share_storage(span->storage, span->length);
    *offset = block->start - span->start;
    return span->file;
}

static CUresult free_at(void *address, enum kind kind)
{
    ENTER(LIVE_CONTEXT);
    struct block *block = block_starting_at(address, kind);
    if (block)
        free_allocation(block);
    return block || !address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostAlloc(void **address, size_t length, unsigned flags)
{
    return allocate(HOST, address, length, flags);
}

CUresult cuMemAllocHost(void **address, size_t length)
{
    return allocate(HOST, address, length, 0);
}

CUresult cuMemFreeHost(void *address)
{
    return free_at(address, HOST);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t length)
{
    return allocate(DEVICE, (void **)address, length, 0);
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                         unsigned element)
{
    (void)element;
    *pitch = round_up(width, 512);
    return cuMemAlloc(address, *pitch * height);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t length, unsigned flags)
{
    (void)flags;
    return allocate(MANAGED, (void **)address, length, 0);
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(LIVE_CONTEXT);
    if (is_pooled(block_overlapping((void *)address, 1)))
        return cuMemFreeAsync(address, NULL);
    return free_at((void *)address, block_starting_at((void *)address, MANAGED) ? MANAGED : DEVICE);
}
