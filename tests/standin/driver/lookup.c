/* cuGetProcAddress, and the older and per-thread variants among which it chooses. */
#include "work.h"
#include <string.h>

/* A variant acts like its base function, but has an address and a symbol of its own. */
#define VARIANT(symbol, base, parameters, ...) \
    EXPORT CUresult symbol parameters \
    { \
        return base(__VA_ARGS__); \
    }

/* The calls that use the default stream: name, first version, suffix of the per-thread variant. */
#define STREAMED_FUNCTIONS(X) \
    X(cuMemcpy, 4000, _ptds) \
    X(cuMemcpyHtoD, 3020, _v2_ptds) \
    X(cuMemcpyDtoH, 3020, _v2_ptds) \
    X(cuMemcpyDtoD, 3020, _v2_ptds) \
    X(cuMemcpy2D, 3020, _v2_ptds) \
    X(cuMemcpy2DUnaligned, 3020, _v2_ptds) \
    X(cuMemcpyAsync, 4000, _ptsz) \
    X(cuMemcpyHtoDAsync, 3020, _v2_ptsz) \
    X(cuMemcpyDtoHAsync, 3020, _v2_ptsz) \
    X(cuMemcpyDtoDAsync, 3020, _v2_ptsz) \
    X(cuMemcpy2DAsync, 3020, _v2_ptsz) \
    X(cuMemsetD8, 3020, _v2_ptds) \
    X(cuMemsetD32, 3020, _v2_ptds) \
    X(cuMemsetD2D8, 3020, _v2_ptds) \
    X(cuMemsetD8Async, 3020, _ptsz) \
    X(cuMemsetD32Async, 3020, _ptsz) \
    X(cuMemsetD2D8Async, 3020, _ptsz) \
    X(cuMemAllocAsync, 11020, _ptsz) \
    X(cuMemAllocFromPoolAsync, 11020, _ptsz) \
    X(cuMemFreeAsync, 11020, _ptsz) \
    X(cuLaunchKernel, 4000, _ptsz) \
    X(cuLaunchHostFunc, 10000, _ptsz) \
    X(cuStreamQuery, 2000, _ptsz) \
    X(cuStreamSynchronize, 2000, _ptsz) \
    X(cuStreamWaitEvent, 3020, _ptsz) \
    X(cuEventRecord, 2000, _ptsz) \
    X(cuStreamBeginCapture, 10010, _v2_ptsz) \
    X(cuStreamIsCapturing, 10000, _ptsz) \
    X(cuStreamEndCapture, 10000, _ptsz) \
    X(cuGraphLaunch, 10000, _ptsz)

/* Each of them takes at most eleven arguments, all integers or pointers. On x86-64 it is harmless
 * to pass on more words than the caller gave. */
#define WORDS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k
#define PER_THREAD_VARIANT(name, since, suffix) \
    EXPORT CUresult name##suffix(WORDS) \
    { \
        CUresult (*volatile base)(WORDS) = (void *)name; \
        default_stream = CU_STREAM_PER_THREAD; \
        CUresult result = base(a, b, c, d, e, f, g, h, i, j, k); \
        default_stream = CU_STREAM_LEGACY; \
        return result; \
    }
STREAMED_FUNCTIONS(PER_THREAD_VARIANT)

/* clang-format off */
/* From here on these names mean the first versions, as they do in the symbol table. */
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuGetProcAddress
#undef cuIpcOpenMemHandle
VARIANT(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2,
        (CUdeviceptr *out, CUipcMemHandle handle, unsigned flags), out, handle, flags)
VARIANT(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, (CUdevice device), device)
VARIANT(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, (CUdevice device), device)
VARIANT(cuGetProcAddress, cuGetProcAddress_v2,
        (const char *name, void **out, int version, cuuint64_t flags),
        name, out, version, flags, NULL)
VARIANT(cuCtxCreate_v2, cuCtxCreate,
        (CUcontext *out, unsigned flags, CUdevice device), out, NULL, flags, device)
/* clang-format on */

#define PER_THREAD_SINCE 7000

/* `name` is quoted as written, and otherwise expands to the current symbol. */
#define CURRENT(name, since) {#name, since, name, NULL}
#define STREAMED(name, since, suffix) {#name, since, name, name##suffix},

/* The newer versions of a name come first. */
static const struct entry {
    const char *name;
    int since;
    void *function, *per_thread;
} entries[] = {{"cuGetProcAddress", 12000, cuGetProcAddress_v2, NULL},
               {"cuGetProcAddress", 11030, cuGetProcAddress, NULL},
               {"cuDevicePrimaryCtxRelease", 11000, cuDevicePrimaryCtxRelease_v2, NULL},
               {"cuDevicePrimaryCtxRelease", 7000, cuDevicePrimaryCtxRelease, NULL},
               {"cuDevicePrimaryCtxReset", 11000, cuDevicePrimaryCtxReset_v2, NULL},
               {"cuDevicePrimaryCtxReset", 7000, cuDevicePrimaryCtxReset, NULL},
               {"cuCtxCreate", 12050, cuCtxCreate_v4, NULL},
               {"cuCtxCreate", 11040, NULL, NULL}, /* _v3 is not imitated */
               {"cuCtxCreate", 3020, cuCtxCreate_v2, NULL},
               {"cuCtxSynchronize", 13000, cuCtxSynchronize_v2, NULL},
               {"cuIpcOpenMemHandle", 11000, cuIpcOpenMemHandle_v2, NULL},
               {"cuIpcOpenMemHandle", 4010, cuIpcOpenMemHandle, NULL},
               CURRENT(cuInit, 2000),
               CURRENT(cuDriverGetVersion, 2020),
               CURRENT(cuDeviceGet, 2000),
               CURRENT(cuDeviceGetAttribute, 2000),
               CURRENT(cuDeviceGetCount, 2000),
               CURRENT(cuDeviceGetName, 2000),
               CURRENT(cuDevicePrimaryCtxRetain, 7000),
               CURRENT(cuDevicePrimaryCtxGetState, 7000),
               CURRENT(cuCtxDestroy, 4000),
               CURRENT(cuCtxGetCurrent, 4000),
               CURRENT(cuCtxSetCurrent, 4000),
               CURRENT(cuCtxSynchronize, 2000),
               CURRENT(cuCtxSetFlags, 12010),
               CURRENT(cuMemHostGetDevicePointer, 3020),
               CURRENT(cuMemHostAlloc, 2020),
               CURRENT(cuMemAllocHost, 3020),
               CURRENT(cuMemFreeHost, 2000),
               CURRENT(cuMemHostRegister, 6050),
               CURRENT(cuMemHostUnregister, 4000),
               CURRENT(cuMemAlloc, 3020),
               CURRENT(cuMemFree, 3020),
               CURRENT(cuStreamCreate, 2000),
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
               CURRENT(cuMemAllocPitch, 3020),
               CURRENT(cuMemAllocManaged, 6000),
               CURRENT(cuMemGetInfo, 3020),
               CURRENT(cuMemGetAddressRange, 3020),
               CURRENT(cuPointerGetAttribute, 4000),
               CURRENT(cuPointerSetAttribute, 6000),
               CURRENT(cuIpcGetMemHandle, 4010),
               CURRENT(cuIpcCloseMemHandle, 4010),
               CURRENT(cuModuleLoadData, 2000),
               CURRENT(cuModuleGetFunction, 2000),
               CURRENT(cuFuncGetParamInfo, 12040),
               CURRENT(cuEventCreate, 2000),
               CURRENT(cuEventQuery, 2000),
               CURRENT(cuEventSynchronize, 2000),
               CURRENT(cuEventDestroy, 4000),
               CURRENT(cuGraphInstantiateWithFlags, 11040),
               CURRENT(cuThreadExchangeStreamCaptureMode, 10010),
               CURRENT(cuGraphCreate, 10000),
               CURRENT(cuGraphAddKernelNode, 12000),
               CURRENT(cuGraphExecDestroy, 10000),
               CURRENT(cuGraphDestroy, 10000),
               STREAMED_FUNCTIONS(STREAMED)};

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
