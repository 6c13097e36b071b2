/* A stand-in CUDA runtime. Like the real one it links no driver: it opens libcuda.so.1, takes
 * cuGetProcAddress_v2 from it by dlsym, and asks that for everything else, itself included. */
#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#define DRIVER_FUNCTIONS(X) \
    X(cuGetProcAddress, 12000) \
    X(cuInit, 2000) \
    X(cuDeviceGet, 2000) \
    X(cuDeviceGetCount, 2000) \
    X(cuDevicePrimaryCtxRetain, 7000) \
    X(cuDevicePrimaryCtxGetState, 7000) \
    X(cuDevicePrimaryCtxReset, 11000) \
    X(cuCtxGetCurrent, 4000) \
    X(cuCtxSetCurrent, 4000) \
    X(cuCtxSynchronize, 2000) \
    X(cuMemHostAlloc, 2020) \
    X(cuMemFreeHost, 2000) \
    X(cuMemHostRegister, 6050) \
    X(cuMemHostUnregister, 4000) \
    X(cuMemAlloc, 3020) \
    X(cuMemFree, 3020) \
    X(cuMemcpy, 4000) \
    X(cuMemcpyHtoD, 3020) \
    X(cuMemcpyDtoH, 3020) \
    X(cuMemcpyAsync, 4000) \
    X(cuMemcpyHtoDAsync, 3020) \
    X(cuMemcpyDtoHAsync, 3020) \
    X(cuMemcpy2DUnaligned, 3020) \
    X(cuStreamCreate, 2000) \
    X(cuStreamSynchronize, 2000) \
    X(cuStreamDestroy, 4000)

#define FIELD(name, version) __typeof__(name) *name;
static struct {
    DRIVER_FUNCTIONS(FIELD)
} driver;

static cudaError_t load_error = cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;
static __thread CUcontext primary;

static bool look_up(const char *name, int version, void *field)
{
    void **function = field, *per_thread;
    /* The real runtime fetches both stream variants, so a wrapper has to keep them apart. */
    return !driver.cuGetProcAddress(name, function, version, 0, NULL) && *function &&
           !driver.cuGetProcAddress(name, &per_thread, version < 7000 ? 7000 : version,
                                    CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
}

static void load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library || !(driver.cuGetProcAddress = dlsym(library, "cuGetProcAddress_v2")))
        return;
#define LOAD(name, version) \
    if (!look_up(#name, version, &driver.name)) \
        return;
    DRIVER_FUNCTIONS(LOAD)
    load_error = (cudaError_t)driver.cuInit(0);
}

/* Uses the thread's own context if it has one, and the primary context otherwise. */
static cudaError_t prepare(void)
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

static cudaError_t remember(cudaError_t error)
{
    return error ? last_error = error : cudaSuccess;
}

/* A macro, so that the driver is called from the frame of the function that the user named.
 * The two APIs give the same numbers to the errors that can occur here. */
#define FORWARD(call) remember(remember(prepare()) ?: (cudaError_t)driver.call)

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
    return FORWARD(cuCtxSynchronize());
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

cudaError_t cudaMemcpy(void *to, const void *from, size_t length, enum cudaMemcpyKind kind)
{
    if (kind == cudaMemcpyHostToDevice)
        return FORWARD(cuMemcpyHtoD((CUdeviceptr)to, from, length));
    if (kind == cudaMemcpyDeviceToHost)
        return FORWARD(cuMemcpyDtoH(to, (CUdeviceptr)from, length));
    return FORWARD(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, length));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t length, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (kind == cudaMemcpyHostToDevice)
        return FORWARD(cuMemcpyHtoDAsync((CUdeviceptr)to, from, length, stream));
    if (kind == cudaMemcpyDeviceToHost)
        return FORWARD(cuMemcpyDtoHAsync(to, (CUdeviceptr)from, length, stream));
    return FORWARD(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, length, stream));
}

static CUmemorytype memory_type(enum cudaMemcpyKind kind, enum cudaMemcpyKind host_on_this_side)
{
    if (kind == cudaMemcpyDefault)
        return CU_MEMORYTYPE_UNIFIED;
    bool host = kind == host_on_this_side || kind == cudaMemcpyHostToHost;
    return host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                         size_t width, size_t height, enum cudaMemcpyKind kind)
{
    CUDA_MEMCPY2D rows = {
        .srcMemoryType = memory_type(kind, cudaMemcpyHostToDevice),
        .srcHost = from,
        .srcDevice = (CUdeviceptr)from,
        .srcPitch = from_pitch,
        .dstMemoryType = memory_type(kind, cudaMemcpyDeviceToHost),
        .dstHost = to,
        .dstDevice = (CUdeviceptr)to,
        .dstPitch = to_pitch,
        .WidthInBytes = width,
        .Height = height,
    };
    return FORWARD(cuMemcpy2DUnaligned(&rows));
}

cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
    return FORWARD(cuStreamCreate(stream, CU_STREAM_DEFAULT));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return FORWARD(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return FORWARD(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return FORWARD(cuStreamDestroy(stream));
}
