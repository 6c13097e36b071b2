/* What the files of the stand-in runtime share. */
#ifndef STANDIN_RUNTIME_H
#define STANDIN_RUNTIME_H

#include <cuda.h>
#include <cuda_runtime.h>
#include <stdbool.h>

#define cuCtxSynchronize cuCtxSynchronize_v2

/* Each with the version that the real runtime asks for. */
#define DRIVER_FUNCTIONS(X) \
    X(cuGetProcAddress, 12000) \
    X(cuInit, 2000) \
    X(cuDeviceGet, 2000) \
    X(cuDeviceGetCount, 2000) \
    X(cuDevicePrimaryCtxRetain, 7000) \
    X(cuDevicePrimaryCtxGetState, 7000) \
    X(cuDevicePrimaryCtxReset, 7000) \
    X(cuCtxGetCurrent, 4000) \
    X(cuCtxSetCurrent, 4000) \
    X(cuCtxSynchronize, 13000) \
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
    X(cuStreamDestroy, 4000) \
    X(cuMemAllocPitch, 3020) \
    X(cuMemAllocManaged, 6000) \
    X(cuMemAllocAsync, 11020) \
    X(cuMemFreeAsync, 11020) \
    X(cuMemGetInfo, 3020) \
    X(cuIpcGetMemHandle, 4010) \
    X(cuIpcOpenMemHandle, 11000) \
    X(cuIpcCloseMemHandle, 4010) \
    X(cuMemcpyDtoD, 3020) \
    X(cuMemcpyDtoDAsync, 3020) \
    X(cuMemcpy2DAsync, 3020) \
    X(cuMemsetD8, 3020) \
    X(cuMemsetD8Async, 3020) \
    X(cuMemsetD2D8, 3020) \
    X(cuMemsetD2D8Async, 3020) \
    X(cuLaunchHostFunc, 10000) \
    X(cuStreamQuery, 2000) \
    X(cuStreamWaitEvent, 3020) \
    X(cuEventCreate, 2000) \
    X(cuEventRecord, 2000) \
    X(cuEventQuery, 2000) \
    X(cuEventSynchronize, 2000) \
    X(cuEventDestroy, 4000) \
    X(cuStreamBeginCapture, 10010) \
    X(cuStreamEndCapture, 10000) \
    X(cuGraphInstantiateWithFlags, 11040) \
    X(cuGraphLaunch, 10000) \
    X(cuGraphExecDestroy, 10000) \
    X(cuGraphDestroy, 10000)

#define FIELD(name, version) __typeof__(name) *name;
struct driver_functions {
    DRIVER_FUNCTIONS(FIELD)
};

#pragma GCC visibility push(hidden)
extern struct driver_functions legacy_driver, per_thread_driver;
cudaError_t prepare_runtime(void);
cudaError_t remember_error(cudaError_t error);
#pragma GCC visibility pop

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define driver per_thread_driver
#else
#define driver legacy_driver
#endif

/* A macro, so that the driver is called from the frame of the function that the user named.
 * The two APIs give the same numbers to the errors that can occur here. */
#define FORWARD(call) remember_error(remember_error(prepare_runtime()) ?: (cudaError_t)driver.call)

#endif
