/* Copies: which pages they go through, and which of them return before they have run. */
#include "work.h"
#include <stdlib.h>
#include <string.h>

struct copy {
    CUdeviceptr to, from;
    size_t width, height, to_pitch, from_pitch;
    enum { ANY_MEMORY, TO_KNOWN, FROM_KNOWN, BOTH_KNOWN } known; /* may not be pageable */
};

/* On an idle stream the CPU reads a plain upload up to this size, and so gets the present pages. */
enum { LARGEST_CPU_UPLOAD = 24 << 10 };
/* A pageable source up to this size is put aside, so that the call need not wait for its stream. */
enum { LARGEST_STAGED_UPLOAD = 64 << 10 };

/* As in the real driver, the first byte decides the block, and the work must fit in that one. */
bool find_side(struct side *side, struct block **found, CUdeviceptr address, size_t pitch,
               const struct work *work)
{
    char *start = (char *)address;
    struct block *block = *found = block_overlapping(start, 1);
    *side = (struct side){block ? block->storage + (start - block->start) : start, pitch, NO_PIN};
    size_t extent = (work->height - 1) * pitch + work->width;
    return start && (!block || extent <= (size_t)(block->start + block->length - start));
}

static void run_copy(const struct work *work)
{
    for (size_t row = 0; row < work->height; row++) {
        char *to = work->to.storage + row * work->to.pitch;
        char *from = work->from.storage + row * work->from.pitch;
        if (work->from.pin != NO_PIN)
            read_pinned(work->from.pin, to, from, work->width);
        else if (work->to.pin != NO_PIN)
            write_pinned(work->to.pin, to, from, work->width);
        else
            memmove(to, from, work->width);
    }
}

static void run_staged_copy(const struct work *work)
{
    run_copy(work);
    free(work->from.storage);
}

static CUresult issue_staged(CUstream stream, struct work *work)
{
    char *staging = malloc(work->width);
    if (!staging)
        return CUDA_ERROR_OUT_OF_MEMORY;
    work->from.storage = memcpy(staging, work->from.storage, work->width);
    work->run = run_staged_copy;
    return issue(stream, work, LATER);
}

static CUresult submit(struct copy copy, CUstream stream, enum timing timing)
{
    ENTER(LIVE_CONTEXT);
    if (!copy.width || !copy.height)
        return CUDA_SUCCESS;
    struct work work = {.run = run_copy, .width = copy.width, .height = copy.height};
    struct block *to, *from;
    if (!find_side(&work.to, &to, copy.to, copy.to_pitch, &work) ||
        !find_side(&work.from, &from, copy.from, copy.from_pitch, &work) ||
        (copy.known & TO_KNOWN && !to) || (copy.known & FROM_KNOWN && !from))
        return CUDA_ERROR_INVALID_VALUE;

    bool plain_upload =
        on_device(to) && !on_device(from) && !copy.from_pitch && !capture_of(stream);
    if (plain_upload && copy.width <= LARGEST_CPU_UPLOAD && stream_is_ready(stream))
        return issue(stream, &work, NOW);
    if (plain_upload && !from && timing == LATER && copy.width <= LARGEST_STAGED_UPLOAD)
        return issue_staged(stream, &work);
    if (on_device(to) && from)
        work.from.pin = from->pin;
    if (on_device(from) && to)
        work.to.pin = to->pin;
    if (!to || !from || (!on_device(to) && !on_device(from)))
        timing = NOW;
    else if (on_device(to) && on_device(from) && to->kind != MANAGED && from->kind != MANAGED &&
             !syncs_memops(to) && !syncs_memops(from))
        timing = LATER;
    return issue(stream, &work, timing);
}

static struct copy one_row(CUdeviceptr to, CUdeviceptr from, size_t length, unsigned known)
{
    return (struct copy){.to = to, .from = from, .width = length, .height = 1, .known = known};
}

static struct copy many_rows(const CUDA_MEMCPY2D *rows)
{
    bool to_host = rows->dstMemoryType == CU_MEMORYTYPE_HOST;
    bool from_host = rows->srcMemoryType == CU_MEMORYTYPE_HOST;
    return (struct copy){
        .to = (to_host ? (CUdeviceptr)rows->dstHost : rows->dstDevice) +
              rows->dstY * rows->dstPitch + rows->dstXInBytes,
        .from = (from_host ? (CUdeviceptr)rows->srcHost : rows->srcDevice) +
                rows->srcY * rows->srcPitch + rows->srcXInBytes,
        .width = rows->WidthInBytes,
        .height = rows->Height,
        .to_pitch = rows->dstPitch,
        .from_pitch = rows->srcPitch,
        .known = (rows->dstMemoryType == CU_MEMORYTYPE_DEVICE ? TO_KNOWN : 0) |
                 (rows->srcMemoryType == CU_MEMORYTYPE_DEVICE ? FROM_KNOWN : 0),
    };
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    return submit(one_row(to, from, length, ANY_MEMORY), NULL, NOW);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t length)
{
    return submit(one_row(to, (CUdeviceptr)from, length, TO_KNOWN), NULL, NOW);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t length)
{
    return submit(one_row((CUdeviceptr)to, from, length, FROM_KNOWN), NULL, NOW);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    return submit(one_row(to, from, length, BOTH_KNOWN), NULL, NOW);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *rows)
{
    return submit(many_rows(rows), NULL, NOW);
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *rows)
{
    return cuMemcpy2D(rows);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    return submit(one_row(to, from, length, ANY_MEMORY), stream, LATER);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t length, CUstream stream)
{
    return submit(one_row(to, (CUdeviceptr)from, length, TO_KNOWN), stream, LATER);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t length, CUstream stream)
{
    return submit(one_row((CUdeviceptr)to, from, length, FROM_KNOWN), stream, LATER);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    return submit(one_row(to, from, length, BOTH_KNOWN), stream, LATER);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream)
{
    return submit(many_rows(rows), stream, LATER);
}
