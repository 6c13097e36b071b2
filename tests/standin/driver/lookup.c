/* cuGetProcAddress, and the older and per-thread variants among which it chooses. */
#include "driver.h"
#include <string.h>

/* A variant acts like its base function, but has an address and a symbol of its own. */
#define VARIANT(symbol, base, parameters, ...) \
    EXPORT CUresult symbol parameters \
    { \
        return base(__VA_ARGS__); \
    }

/* clang-format off */
VARIANT(cuMemcpy_ptds, cuMemcpy, (CUdeviceptr to, CUdeviceptr from, size_t n), to, from, n)
VARIANT(cuMemcpyHtoD_v2_ptds, cuMemcpyHtoD, (CUdeviceptr to, const void *from, size_t n), to, from, n)
VARIANT(cuMemcpyDtoH_v2_ptds, cuMemcpyDtoH, (void *to, CUdeviceptr from, size_t n), to, from, n)
VARIANT(cuMemcpy2D_v2_ptds, cuMemcpy2D, (const CUDA_MEMCPY2D *rows), rows)
VARIANT(cuMemcpy2DUnaligned_v2_ptds, cuMemcpy2DUnaligned, (const CUDA_MEMCPY2D *rows), rows)
VARIANT(cuMemcpyAsync_ptsz, cuMemcpyAsync,
        (CUdeviceptr to, CUdeviceptr from, size_t n, CUstream stream), to, from, n, stream)
VARIANT(cuMemcpyHtoDAsync_v2_ptsz, cuMemcpyHtoDAsync,
        (CUdeviceptr to, const void *from, size_t n, CUstream stream), to, from, n, stream)
VARIANT(cuMemcpyDtoHAsync_v2_ptsz, cuMemcpyDtoHAsync,
        (void *to, CUdeviceptr from, size_t n, CUstream stream), to, from, n, stream)
VARIANT(cuMemcpy2DAsync_v2_ptsz, cuMemcpy2DAsync,
        (const CUDA_MEMCPY2D *rows, CUstream stream), rows, stream)
VARIANT(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync,
        (CUdeviceptr *out, size_t n, CUmemoryPool pool, CUstream stream), out, n, pool, stream)
VARIANT(cuMemFreeAsync_ptsz, cuMemFreeAsync, (CUdeviceptr block, CUstream stream), block, stream)
VARIANT(cuStreamQuery_ptsz, cuStreamQuery, (CUstream stream), stream)
VARIANT(cuStreamSynchronize_ptsz, cuStreamSynchronize, (CUstream stream), stream)

/* From here on these names mean the first versions, as they do in the symbol table. */
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuGetProcAddress
VARIANT(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, (CUdevice device), device)
VARIANT(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, (CUdevice device), device)
VARIANT(cuGetProcAddress, cuGetProcAddress_v2,
        (const char *name, void **out, int version, cuuint64_t flags), name, out, version, flags, NULL)
VARIANT(cuCtxCreate_v2, cuCtxCreate,
        (CUcontext *out, unsigned flags, CUdevice device), out, NULL, flags, device)
/* clang-format on */

#define PER_THREAD_SINCE 7000

/* `name` is quoted as written, and otherwise expands to the current symbol. */
#define CURRENT(name, since) {#name, since, name, NULL}
#define STREAMED(name, since, per_thread) {#name, since, name, per_thread}

/* The newer versions of a name come first. */
static const struct entry {
    const char *name;
    int since;
    void *function, *per_thread;
} entries[] = {
    {"cuGetProcAddress", 12000, cuGetProcAddress_v2, NULL},
    {"cuGetProcAddress", 11030, cuGetProcAddress, NULL},
    {"cuDevicePrimaryCtxRelease", 11000, cuDevicePrimaryCtxRelease_v2, NULL},
    {"cuDevicePrimaryCtxRelease", 7000, cuDevicePrimaryCtxRelease, NULL},
    {"cuDevicePrimaryCtxReset", 11000, cuDevicePrimaryCtxReset_v2, NULL},
    {"cuDevicePrimaryCtxReset", 7000, cuDevicePrimaryCtxReset, NULL},
    {"cuCtxCreate", 12050, cuCtxCreate_v4, NULL},
    {"cuCtxCreate", 11040, NULL, NULL}, /* _v3 is not imitated */
    {"cuCtxCreate", 3020, cuCtxCreate_v2, NULL},
    CURRENT(cuInit, 2000),
    CURRENT(cuDriverGetVersion, 2020),
    CURRENT(cuDeviceGet, 2000),
    CURRENT(cuDeviceGetCount, 2000),
    CURRENT(cuDeviceGetName, 2000),
    CURRENT(cuDevicePrimaryCtxRetain, 7000),
    CURRENT(cuDevicePrimaryCtxGetState, 7000),
    CURRENT(cuCtxDestroy, 4000),
    CURRENT(cuCtxGetCurrent, 4000),
    CURRENT(cuCtxSetCurrent, 4000),
    CURRENT(cuCtxSynchronize, 2000),
    CURRENT(cuMemHostAlloc, 2020),
    CURRENT(cuMemAllocHost, 3020),
    CURRENT(cuMemFreeHost, 2000),
    CURRENT(cuMemHostRegister, 6050),
    CURRENT(cuMemHostUnregister, 4000),
    CURRENT(cuMemAlloc, 3020),
    CURRENT(cuMemFree, 3020),
    STREAMED(cuMemcpy, 4000, cuMemcpy_ptds),
    STREAMED(cuMemcpyHtoD, 3020, cuMemcpyHtoD_v2_ptds),
    STREAMED(cuMemcpyDtoH, 3020, cuMemcpyDtoH_v2_ptds),
    STREAMED(cuMemcpy2D, 3020, cuMemcpy2D_v2_ptds),
    STREAMED(cuMemcpy2DUnaligned, 3020, cuMemcpy2DUnaligned_v2_ptds),
    STREAMED(cuMemcpyAsync, 4000, cuMemcpyAsync_ptsz),
    STREAMED(cuMemcpyHtoDAsync, 3020, cuMemcpyHtoDAsync_v2_ptsz),
    STREAMED(cuMemcpyDtoHAsync, 3020, cuMemcpyDtoHAsync_v2_ptsz),
    STREAMED(cuMemcpy2DAsync, 3020, cuMemcpy2DAsync_v2_ptsz),
    CURRENT(cuStreamCreate, 2000),
    STREAMED(cuStreamQuery, 2000, cuStreamQuery_ptsz),
    STREAMED(cuStreamSynchronize, 2000, cuStreamSynchronize_ptsz),
    CURRENT(cuStreamDestroy, 4000),
    CURRENT(cuMemGetAllocationGranularity, 10020),
    CURRENT(cuMemAddressReserve, 10020),
    CURRENT(cuMemAddressFree, 10020),
    CURRENT(cuMemCreate, 10020),
    CURRENT(cuMemRelease, 10020),
    CURRENT(cuMemGetAllocationPropertiesFromHandle, 10020),
    CURRENT(cuMemMap, 10020),
    CURRENT(cuMemSetAccess, 10020),
    CURRENT(cuMemUnmap, 10020),
    CURRENT(cuMemPoolCreate, 11020),
    CURRENT(cuMemPoolSetAccess, 11020),
    CURRENT(cuMemPoolSetAttribute, 11020),
    CURRENT(cuMemPoolTrimTo, 11020),
    CURRENT(cuMemPoolDestroy, 11020),
    STREAMED(cuMemAllocFromPoolAsync, 11020, cuMemAllocFromPoolAsync_ptsz),
    STREAMED(cuMemFreeAsync, 11020, cuMemFreeAsync_ptsz),
};

static CUdriverProcAddressQueryResult find(const char *name, void **function, int version,
                                           cuuint64_t flags)
{
    CUdriverProcAddressQueryResult failure = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        const struct entry *entry = &entries[i];
        if (strcmp(name, entry->name))
            continue;
        failure = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        bool per_thread =
            entry->per_thread && flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
        if (version < entry->since || version > CUDA_VERSION ||
            (per_thread && version < PER_THREAD_SINCE))
            continue;
        *function = per_thread ? entry->per_thread : entry->function;
        return *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    return failure;
}

/* A missing function is a success with a null result, so callers must check the pointer. */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    *function = NULL;
    CUdriverProcAddressQueryResult found = find(name, function, version, flags);
    if (status)
        *status = found;
    return version > CUDA_VERSION ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
