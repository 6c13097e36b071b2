/* A stand-in CUDA runtime. Like the real one it links no driver: it opens libcuda.so.1, takes
 * cuGetProcAddress_v2 from it by dlsym, and asks that for everything else, itself included. */
#include "runtime.h"
#include <dlfcn.h>
#include <pthread.h>

struct driver_functions legacy_driver, per_thread_driver;

static cudaError_t load_error = cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;
static __thread CUcontext primary;

static bool look_up(const char *name, int version, void *legacy, void *per_thread)
{
    /* The real runtime fetches both stream variants, so a wrapper has to keep them apart. */
    return !driver.cuGetProcAddress(name, legacy, version, 0, NULL) && *(void **)legacy &&
           !driver.cuGetProcAddress(name, per_thread, version < 7000 ? 7000 : version,
                                    CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
}

static void load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library || !(driver.cuGetProcAddress = dlsym(library, "cuGetProcAddress_v2")))
        return;
#define LOAD(name, version) \
    if (!look_up(#name, version, &legacy_driver.name, &per_thread_driver.name)) \
        return;
    DRIVER_FUNCTIONS(LOAD)
    load_error = (cudaError_t)driver.cuInit(0);
}

/* Uses the thread's own context if it has one, and the primary context otherwise. */
cudaError_t prepare_runtime(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    if (load_error)
        return load_error;
    CUcontext current = NULL;
    unsigned flags;
    int active = 0;
    driver.cuCtxGetCurrent(&current);
    driver.cuDevicePrimaryCtxGetState(0, &flags, &active);
    if (current && (current != primary || active))
        return cudaSuccess;
    CUresult result = driver.cuDevicePrimaryCtxRetain(&primary, 0);
    return (cudaError_t)(result ? result : driver.cuCtxSetCurrent(primary));
}

cudaError_t remember_error(cudaError_t error)
{
    return error && error != cudaErrorNotReady ? last_error = error : error;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return FORWARD(cuDeviceGetCount(count));
}

cudaError_t cudaSetDevice(int device)
{
    return FORWARD(cuDeviceGet(&device, device));
}

cudaError_t cudaDeviceSynchronize(void)
{
    return FORWARD(cuCtxSynchronize(NULL));
}

cudaError_t cudaDeviceReset(void)
{
    return FORWARD(cuDevicePrimaryCtxReset(0));
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "success";
    case cudaErrorInvalidValue:
        return "bad argument";
    case cudaErrorMemoryAllocation:
        return "memory exhausted";
    case cudaErrorInsufficientDriver:
        return "no usable libcuda.so.1 was found";
    case cudaErrorInvalidDevice:
        return "no such device";
    case cudaErrorNotReady:
        return "the work has not ended";
    case cudaErrorHostMemoryAlreadyRegistered:
        return "the range overlaps a registration";
    case cudaErrorHostMemoryNotRegistered:
        return "the address is not registered";
    }
    return "driver error";
}

cudaError_t cudaHostAlloc(void **address, size_t length, unsigned flags)
{
    return FORWARD(cuMemHostAlloc(address, length, flags));
}

cudaError_t cudaMallocHost(void **address, size_t length)
{
    return FORWARD(cuMemHostAlloc(address, length, 0));
}

cudaError_t cudaFreeHost(void *address)
{
    return FORWARD(cuMemFreeHost(address));
}

cudaError_t cudaHostRegister(void *address, size_t length, unsigned flags)
{
    return FORWARD(cuMemHostRegister(address, length, flags));
}

cudaError_t cudaHostUnregister(void *address)
{
    return FORWARD(cuMemHostUnregister(address));
}

cudaError_t cudaMalloc(void **address, size_t length)
{
    return FORWARD(cuMemAlloc((CUdeviceptr *)address, length));
}

cudaError_t cudaFree(void *address)
{
    return FORWARD(cuMemFree((CUdeviceptr)address));
}

cudaError_t cudaMallocPitch(void **address, size_t *pitch, size_t width, size_t height)
{
    return FORWARD(cuMemAllocPitch((CUdeviceptr *)address, pitch, width, height, 4));
}

cudaError_t cudaMallocManaged(void **address, size_t length, unsigned flags)
{
    return FORWARD(cuMemAllocManaged((CUdeviceptr *)address, length, flags));
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    return FORWARD(cuMemGetInfo(available, total));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address)
{
    return FORWARD(cuIpcGetMemHandle((CUipcMemHandle *)handle, (CUdeviceptr)address));
}

cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t handle, unsigned flags)
{
    return FORWARD(cuIpcOpenMemHandle((CUdeviceptr *)address, *(CUipcMemHandle *)&handle, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *address)
{
    return FORWARD(cuIpcCloseMemHandle((CUdeviceptr)address));
}

cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
    return FORWARD(cuStreamCreate(stream, CU_STREAM_DEFAULT));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return FORWARD(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return FORWARD(cuStreamDestroy(stream));
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return FORWARD(cuEventCreate(event, CU_EVENT_DEFAULT));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return FORWARD(cuEventCreate(event, flags));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return FORWARD(cuEventQuery(event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return FORWARD(cuEventSynchronize(event));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return FORWARD(cuEventDestroy(event));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags)
{
    return FORWARD(cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    return FORWARD(cuGraphExecDestroy(executable));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return FORWARD(cuGraphDestroy(graph));
}
