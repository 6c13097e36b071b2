/* Copies. An asynchronous one with pinned memory runs as late as it may: at the next wait. */
#include "driver.h"
#include <string.h>

struct side {
    char *start;
    size_t pitch;
    struct block *block; /* null for pageable memory */
};

struct copy {
    struct side to, from;
    size_t width, height;
    bool read_by_cpu;
};

/* On an idle stream the CPU reads a plain upload up to this size, and so gets the present pages. */
enum { LARGEST_CPU_UPLOAD = 24 << 10 };

enum timing { NOW, LATER };

static struct copy queue[256];
static size_t queued;

static bool on_device(const struct side *side)
{
    return side->block && (side->block->kind == DEVICE || side->block->kind == DEVICE_MAPPING);
}

/* As in the real driver, the first byte decides which block a copy uses. */
static bool find_block(struct side *side, const struct copy *copy)
{
    struct block *block = side->block = block_overlapping(side->start, 1);
    size_t extent = (copy->height - 1) * side->pitch + copy->width;
    return !block || extent <= (size_t)(block->start + block->length - side->start);
}

static char *row_of(const struct side *side, size_t row)
{
    char *address = side->start + row * side->pitch;
    return side->block ? side->block->storage + (address - side->block->start) : address;
}

static int pin_of(const struct side *side)
{
    return side->block ? side->block->pin : NO_PIN;
}

static void run(const struct copy *copy)
{
    bool dma_upload = on_device(&copy->to) && !copy->read_by_cpu;
    for (size_t row = 0; row < copy->height; row++) {
        char *to = row_of(&copy->to, row), *from = row_of(&copy->from, row);
        if (dma_upload && pin_of(&copy->from) != NO_PIN)
            read_pinned(pin_of(&copy->from), to, from, copy->width);
        else if (on_device(&copy->from) && pin_of(&copy->to) != NO_PIN)
            write_pinned(pin_of(&copy->to), to, from, copy->width);
        else
            memmove(to, from, copy->width);
    }
}

void finish_copies(void)
{
    for (size_t i = 0; i < queued; i++)
        run(&queue[i]);
    queued = 0;
}

static CUresult submit(struct copy copy, enum timing timing)
{
    ENTER(LIVE_CONTEXT);
    if (!copy.width || !copy.height)
        return CUDA_SUCCESS;
    if (!copy.to.start || !copy.from.start || !find_block(&copy.to, &copy) ||
        !find_block(&copy.from, &copy))
        return CUDA_ERROR_INVALID_VALUE;
    copy.read_by_cpu = on_device(&copy.to) && !on_device(&copy.from) && !queued &&
                       !copy.from.pitch && copy.width <= LARGEST_CPU_UPLOAD;
    queue[queued++] = copy;
    bool by_device = !copy.read_by_cpu && copy.to.block && copy.from.block &&
                     (on_device(&copy.to) || on_device(&copy.from));
    if (timing == NOW || !by_device || queued == sizeof queue / sizeof *queue)
        finish_copies();
    return CUDA_SUCCESS;
}

static struct copy one_row(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    return (struct copy){
        .to.start = (char *)to, .from.start = (char *)from, .width = length, .height = 1};
}

static struct copy many_rows(const CUDA_MEMCPY2D *rows)
{
    char *to = rows->dstMemoryType == CU_MEMORYTYPE_HOST ? rows->dstHost : (char *)rows->dstDevice;
    char *from =
        rows->srcMemoryType == CU_MEMORYTYPE_HOST ? (char *)rows->srcHost : (char *)rows->srcDevice;
    return (struct copy){
        .to = {.start = to + rows->dstY * rows->dstPitch + rows->dstXInBytes,
               .pitch = rows->dstPitch},
        .from = {.start = from + rows->srcY * rows->srcPitch + rows->srcXInBytes,
                 .pitch = rows->srcPitch},
        .width = rows->WidthInBytes,
        .height = rows->Height,
    };
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    return submit(one_row(to, from, length), NOW);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t length)
{
    return cuMemcpy(to, (CUdeviceptr)from, length);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t length)
{
    return cuMemcpy((CUdeviceptr)to, from, length);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *rows)
{
    return submit(many_rows(rows), NOW);
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *rows)
{
    return cuMemcpy2D(rows);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    (void)stream;
    return submit(one_row(to, from, length), LATER);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t length, CUstream stream)
{
    return cuMemcpyAsync(to, (CUdeviceptr)from, length, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t length, CUstream stream)
{
    return cuMemcpyAsync((CUdeviceptr)to, from, length, stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream)
{
    (void)stream;
    return submit(many_rows(rows), LATER);
}
