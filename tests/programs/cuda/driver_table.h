/* The driver functions that lifetimes.c calls, and the ways in which a program can reach them. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* Each with the version that a caller asks cuGetProcAddress for. */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit, 2000) \
    X(cuCtxCreate, 12050) \
    X(cuCtxDestroy, 4000) \
    X(cuCtxSetCurrent, 4000) \
    X(cuDevicePrimaryCtxRetain, 7000) \
    X(cuDevicePrimaryCtxRelease, 11000) \
    X(cuDevicePrimaryCtxReset, 11000) \
    X(cuMemAlloc, 3020) \
    X(cuMemFree, 3020) \
    X(cuMemHostAlloc, 2020) \
    X(cuMemAllocHost, 3020) \
    X(cuMemFreeHost, 2000) \
    X(cuMemHostRegister, 6050) \
    X(cuMemHostUnregister, 4000) \
    X(cuMemcpyHtoD, 7000) \
    X(cuMemcpyDtoHAsync, 7000) \
    X(cuStreamSynchronize, 7000) \
    X(cuMemAddressReserve, 10020) \
    X(cuMemAddressFree, 10020) \
    X(cuMemCreate, 10020) \
    X(cuMemRelease, 10020) \
    X(cuMemMap, 10020) \
    X(cuMemUnmap, 10020) \
    X(cuMemSetAccess, 10020) \
    X(cuMemPoolCreate, 11020) \
    X(cuMemPoolSetAccess, 11020) \
    X(cuMemPoolSetAttribute, 11020) \
    X(cuMemPoolTrimTo, 11020) \
    X(cuMemPoolDestroy, 11020) \
    X(cuMemAllocFromPoolAsync, 11020) \
    X(cuMemFreeAsync, 11020)

#define FIELD(name, version) __typeof__(name) *name;
static struct {
    DRIVER_FUNCTIONS(FIELD)
} driver;

/* cuda.h renames many functions by macro, cuMemFree to cuMemFree_v2 for one. */
#define QUOTE(text) #text
#define EXPORTED_NAME(name) QUOTE(name)

static void *find(const char *route, void *linked, const char *exported, const char *name,
                  int version)
{
    if (!strcmp(route, "linked"))
        return linked;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!strcmp(route, "dlsym"))
        return dlsym(library, exported);

    bool per_thread = !strcmp(route, "procaddress-ptds");
    if (!per_thread && strcmp(route, "procaddress"))
        return NULL;
    __typeof__(cuGetProcAddress) *resolve = dlsym(library, EXPORTED_NAME(cuGetProcAddress));
    void *function = NULL;
    int flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    resolve(name, &function, version, flags, NULL);
    return function;
}

static bool load_driver(const char *route)
{
    bool complete = true;
#define LOAD(name, version) \
    complete &= (driver.name = find(route, name, EXPORTED_NAME(name), #name, version)) != NULL;
    DRIVER_FUNCTIONS(LOAD)
    return complete;
}
