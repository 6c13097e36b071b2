/* Modules, and the twins of the kernels in ../kernels.h and of pinwatch's own. */
#include "work.h"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 4 };

struct CUfunc_st {
    const char *name;
    size_t parameters, size; /* all of one size */
    bool (*describe)(struct work *work, const CUdeviceptr *words, unsigned blocks);
};

static bool reachable(struct side *side, CUdeviceptr start, size_t pitch, const struct work *work)
{
    struct block *block;
    if (!find_side(side, &block, start, pitch, work) || !block)
        return false;
    side->pin = block->pin;
    return true;
}

static void run_fill(const struct work *work)
{
    if (work->to.pin == NO_PIN)
        return run_memset(work);
    char *bytes = memset(malloc(work->width), work->pattern, work->width);
    write_pinned(work->to.pin, work->to.storage, bytes, work->width);
    free(bytes);
}

static bool fill(struct work *work, const CUdeviceptr *words, unsigned blocks)
{
    (void)blocks;
    *work = (struct work){
        .run = run_fill, .width = words[1], .height = 1, .pattern = REPEATED(words[2])};
    return reachable(&work->to, words[0], 0, work);
}

static void run_pack(const struct work *work)
{
    for (size_t i = 0; i < work->height; i++)
        work->to.storage[i] = work->from.storage[i * work->from.pitch];
}

static bool pack(struct work *work, const CUdeviceptr *words, unsigned blocks)
{
    (void)blocks;
    *work = (struct work){.run = run_pack, .width = 1, .height = words[2]};
    return reachable(&work->to, words[0], 1, work) &&
           reachable(&work->from, words[1], words[3], work);
}

/* It need take no time: the stream stays busy until something waits for it. */
static bool spin(struct work *work, const CUdeviceptr *words, unsigned blocks)
{
    (void)words, (void)blocks;
    *work = (struct work){0};
    return true;
}

/* See interposer/src/hooks/cuda/checksums.ptx. Only equal sums matter, so any hash will do. */
static void run_checksum(const struct work *work)
{
    static uint64_t clock;
    const uint64_t(*pieces)[2] = (void *)work->from.storage;
    uint64_t(*results)[3] = (void *)work->to.storage;
    clock += 10000;
    for (size_t i = 0; i < work->height; i++) {
        struct work extent = {.width = pieces[i][1] - pieces[i][0], .height = 1};
        struct side piece;
        uint64_t sum = 0, first_word = 0, skipped = pieces[i][0] % 8;
        if (!reachable(&piece, pieces[i][0], 0, &extent))
            abort(); /* A real kernel would fault. */
        for (size_t at = 0; at < extent.width; at++)
            sum = (sum ^ (unsigned char)piece.storage[at]) * 0x100000001b3 + 1;
        memcpy((char *)&first_word + skipped, piece.storage,
               extent.width < 8 - skipped ? extent.width : 8 - skipped);
        results[i][0] = sum, results[i][1] = first_word;
        __atomic_store_n(&results[i][2], clock, __ATOMIC_RELEASE);
    }
}

static bool checksum(struct work *work, const CUdeviceptr *words, unsigned blocks)
{
    *work = (struct work){.run = run_checksum, .width = 1, .height = blocks};
    return reachable(&work->from, words[0], 1, work) && reachable(&work->to, words[1], 1, work);
}

static struct CUfunc_st kernels[] = {
    {"fill", 4, 8, fill},
    {"pack", 4, 8, pack},
    {"pack_structure", 1, 32, pack},
    {"spin", 4, 8, spin},
    {"pinwatch_checksum", 3, 8, checksum},
};

/* A module is its text. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER(LIVE_CONTEXT);
    *module = (CUmodule)strdup(image);
    return *module ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    char entry[256];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    if (!strstr((const char *)module, entry))
        return CUDA_ERROR_NOT_FOUND;
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (!strcmp(name, kernels[i].name)) {
            *function = &kernels[i];
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    if (!function || index >= function->parameters)
        return CUDA_ERROR_INVALID_VALUE;
    *size = function->size;
    *offset = index * *size;
    return CUDA_SUCCESS;
}

/* Refuses a kernel that would leave its block. A real driver launches it, and it may fault. */
bool describe_launch(struct work *work, const CUDA_KERNEL_NODE_PARAMS *launch)
{
    CUfunction kernel = launch->func;
    CUdeviceptr words[MOST_WORDS] = {0};
    for (size_t i = 0; launch->kernelParams && i < kernel->parameters; i++)
        memcpy((char *)words + i * kernel->size, launch->kernelParams[i], kernel->size);
    for (void **option = launch->extra; option && *option != CU_LAUNCH_PARAM_END; option += 2)
        if (*option == CU_LAUNCH_PARAM_BUFFER_POINTER)
            memcpy(words, option[1], kernel->parameters * kernel->size);
    return launch->gridDimX && launch->gridDimY && launch->gridDimZ && launch->blockDimX &&
           launch->blockDimY && launch->blockDimZ &&
           kernel->describe(work, words, launch->gridDimX);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    ENTER(LIVE_CONTEXT);
    CUDA_KERNEL_NODE_PARAMS launch = {function, grid_x,       grid_y,    grid_z, block_x, block_y,
                                      block_z,  shared_bytes, arguments, extra,  NULL,    NULL};
    struct work work;
    return describe_launch(&work, &launch) ? issue(stream, &work, LATER) : CUDA_ERROR_INVALID_VALUE;
}
