/* Host functions, and the twins of the kernels in ../kernels.h. */
#include "work.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ARGUMENT(index) (*(CUdeviceptr *)arguments[index])

struct CUfunc_st {
    const char *name;
    bool (*describe)(struct work *work, void **arguments);
};

static bool reachable(struct side *side, CUdeviceptr start, size_t pitch, const struct work *work)
{
    struct block *block;
    return find_side(side, &block, start, pitch, work) && block;
}

static bool fill(struct work *work, void **arguments)
{
    *work = (struct work){
        .run = run_memset, .width = ARGUMENT(1), .height = 1, .pattern = REPEATED(ARGUMENT(2))};
    return reachable(&work->to, ARGUMENT(0), 0, work);
}

static void run_pack(const struct work *work)
{
    for (size_t i = 0; i < work->height; i++)
        work->to.storage[i] = work->from.storage[i * work->from.pitch];
}

static bool pack(struct work *work, void **arguments)
{
    *work = (struct work){.run = run_pack, .width = 1, .height = ARGUMENT(2)};
    return reachable(&work->to, ARGUMENT(0), 1, work) &&
           reachable(&work->from, ARGUMENT(1), ARGUMENT(3), work);
}

/* It need take no time: the stream stays busy until something waits for it. */
static bool spin(struct work *work, void **arguments)
{
    (void)arguments;
    *work = (struct work){0};
    return true;
}

static struct CUfunc_st kernels[] = {{"fill", fill}, {"pack", pack}, {"spin", spin}};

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

/* Every kernel takes four words. */
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    if (!function || index >= 4)
        return CUDA_ERROR_INVALID_VALUE;
    *size = sizeof(CUdeviceptr);
    *offset = index * *size;
    return CUDA_SUCCESS;
}

/* Refuses a kernel that would leave its block. A real driver launches it, and it may fault. */
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    (void)shared_bytes, (void)extra;
    ENTER(LIVE_CONTEXT);
    struct work work;
    if (!(grid_x && grid_y && grid_z && block_x && block_y && block_z) ||
        !function->describe(&work, arguments))
        return CUDA_ERROR_INVALID_VALUE;
    return issue(stream, &work, LATER);
}

static pthread_t start_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, argument))
        abort();
    return thread;
}

static void *call_host_function(void *argument)
{
    const struct work *work = argument;
    work->function(work->data);
    return NULL;
}

/* Never in the thread that waits. The driver is locked meanwhile. */
static void run_host_function(const struct work *work)
{
    pthread_join(start_thread(call_host_function, (void *)work), NULL);
}

static void *finish_after_pause(void *work)
{
    usleep(200000);
    CUresult entered = enter_driver(ANY_CONTEXT);
    finish_work((ticket)work);
    leave_driver(&entered);
    return NULL;
}

/* A program may wait for a host function by its own means, and make no call that would run it. */
void finish_unprompted(ticket work)
{
    pthread_detach(start_thread(finish_after_pause, (void *)work));
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    ENTER(LIVE_CONTEXT);
    if (!function)
        return CUDA_ERROR_INVALID_VALUE;
    return issue(stream,
                 &(struct work){.run = run_host_function, .function = function, .data = data},
                 LATER);
}
