/* Initialisation, the one device, and contexts, whose end takes their memory along. */
#include "driver.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool initialised;
static struct CUctx_st primary;
static unsigned primary_references;
static __thread CUcontext current;

CUresult enter_driver(bool needs_context)
{
    pthread_mutex_lock(&lock);
    if (!initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (!needs_context)
        return CUDA_SUCCESS;
    if (!current)
        return CUDA_ERROR_INVALID_CONTEXT;
    return current->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void leave_driver(CUresult *entered)
{
    (void)entered;
    pthread_mutex_unlock(&lock);
}

CUcontext current_context(void)
{
    return current;
}

static void tear_down(CUcontext context)
{
    for (struct block *block; (block = block_of_context(context));)
        if (block->kind == REGISTERED)
            end_registration(block);
        else if (block->kind == IMPORTED)
            end_import(block);
        else
            free_allocation(block);
    context->alive = false;
}

CUresult cuInit(unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    if (!initialised && reserve_arena()) {
        open_pins();
        initialised = true;
    }
    CUresult result = initialised ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = atoi(getenv("STANDIN_VERSION") ?: "0") ?: CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(ANY_CONTEXT);
    *count = 1;
    return CUDA_SUCCESS;
}

#define ENTER_DEVICE(device) \
    ENTER(ANY_CONTEXT); \
    if (device != 0) \
    return CUDA_ERROR_INVALID_DEVICE

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (attribute != CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS || device)
        return CUDA_ERROR_INVALID_VALUE;
    *value = getenv("STANDIN_PAGEABLE_ACCESS") != NULL;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    ENTER_DEVICE(device);
    snprintf(name, capacity, "pinwatch stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER_DEVICE(device);
    primary_references++;
    primary.alive = true;
    *context = &primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    ENTER_DEVICE(device);
    if (primary_references == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--primary_references == 0)
        tear_down(&primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    ENTER_DEVICE(device);
    tear_down(&primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    ENTER_DEVICE(device);
    *flags = 0;
    *active = primary.alive;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *options, unsigned flags,
                     CUdevice device)
{
    (void)options, (void)flags;
    ENTER_DEVICE(device);
    /* Never freed: other threads may still have a destroyed context as their current one. */
    if (!(*context = calloc(1, sizeof **context)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    current = *context;
    current->alive = true;
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context)
{
    ENTER(ANY_CONTEXT);
    if (!context || context == &primary || !context->alive)
        return CUDA_ERROR_INVALID_CONTEXT;
    tear_down(context);
    if (current == context)
        current = NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER(ANY_CONTEXT);
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    ENTER(ANY_CONTEXT);
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    ENTER(LIVE_CONTEXT);
    current->sync_memops = flags & CU_CTX_SYNC_MEMOPS;
    return CUDA_SUCCESS;
}
