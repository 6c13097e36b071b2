/* The part of the CUDA runtime API that the stand-in implements, with the real ABI. */
#ifndef STANDIN_CUDA_RUNTIME_H
#define STANDIN_CUDA_RUNTIME_H

#include "standin/per_thread.h"
#include <stddef.h>

typedef enum cudaError {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInsufficientDriver = 35,
    cudaErrorInvalidDevice = 101,
    cudaErrorNotReady = 600,
    cudaErrorHostMemoryAlreadyRegistered = 712,
    cudaErrorHostMemoryNotRegistered = 713,
} cudaError_t;

enum cudaMemcpyKind {
    cudaMemcpyHostToHost = 0,
    cudaMemcpyHostToDevice = 1,
    cudaMemcpyDeviceToHost = 2,
    cudaMemcpyDeviceToDevice = 3,
    cudaMemcpyDefault = 4,
};

enum { cudaHostAllocDefault = 0, cudaHostAllocPortable = 1, cudaHostAllocWriteCombined = 4 };
enum { cudaHostRegisterDefault = 0, cudaHostRegisterPortable = 1 };
enum { cudaStreamDefault = 0, cudaStreamNonBlocking = 1 };
enum { cudaEventDefault = 0, cudaEventDisableTiming = 2 };
enum { cudaMemAttachGlobal = 1 };
enum { cudaIpcMemLazyEnablePeerAccess = 1 };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal = 0 };

typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
typedef struct CUgraph_st *cudaGraph_t;
typedef struct CUgraphExec_st *cudaGraphExec_t;
typedef void (*cudaHostFn_t)(void *data);
typedef struct {
    char reserved[64];
} cudaIpcMemHandle_t;

#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

#define cudaMemcpy STANDIN_PTDS(cudaMemcpy)
#define cudaMemcpyAsync STANDIN_PTSZ(cudaMemcpyAsync)
#define cudaMemcpy2D STANDIN_PTDS(cudaMemcpy2D)
#define cudaMemcpy2DAsync STANDIN_PTSZ(cudaMemcpy2DAsync)
#define cudaMemset STANDIN_PTDS(cudaMemset)
#define cudaMemsetAsync STANDIN_PTSZ(cudaMemsetAsync)
#define cudaMemset2D STANDIN_PTDS(cudaMemset2D)
#define cudaMemset2DAsync STANDIN_PTSZ(cudaMemset2DAsync)
#define cudaMallocAsync STANDIN_PTSZ(cudaMallocAsync)
#define cudaFreeAsync STANDIN_PTSZ(cudaFreeAsync)
#define cudaLaunchHostFunc STANDIN_PTSZ(cudaLaunchHostFunc)
#define cudaStreamQuery STANDIN_PTSZ(cudaStreamQuery)
#define cudaStreamSynchronize STANDIN_PTSZ(cudaStreamSynchronize)
#define cudaStreamWaitEvent STANDIN_PTSZ(cudaStreamWaitEvent)
#define cudaEventRecord STANDIN_PTSZ(cudaEventRecord)
#define cudaStreamBeginCapture STANDIN_PTSZ(cudaStreamBeginCapture)
#define cudaStreamEndCapture STANDIN_PTSZ(cudaStreamEndCapture)
#define cudaGraphLaunch STANDIN_PTSZ(cudaGraphLaunch)

cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceSynchronize(void);
cudaError_t cudaDeviceReset(void);
cudaError_t cudaGetLastError(void);
const char *cudaGetErrorString(cudaError_t error);

cudaError_t cudaHostAlloc(void **address, size_t length, unsigned flags);
cudaError_t cudaMallocHost(void **address, size_t length);
cudaError_t cudaFreeHost(void *address);
cudaError_t cudaHostRegister(void *address, size_t length, unsigned flags);
cudaError_t cudaHostUnregister(void *address);
cudaError_t cudaMalloc(void **address, size_t length);
cudaError_t cudaFree(void *address);
cudaError_t cudaMallocPitch(void **address, size_t *pitch, size_t width, size_t height);
cudaError_t cudaMallocManaged(void **address, size_t length, unsigned flags);
cudaError_t cudaMemGetInfo(size_t *available, size_t *total);
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address);
cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t handle, unsigned flags);
cudaError_t cudaIpcCloseMemHandle(void *address);

cudaError_t cudaMemcpy(void *to, const void *from, size_t length, enum cudaMemcpyKind kind);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t length, enum cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                         size_t width, size_t height, enum cudaMemcpyKind kind);
cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream);
cudaError_t cudaMemset(void *to, int byte, size_t length);
cudaError_t cudaMemsetAsync(void *to, int byte, size_t length, cudaStream_t stream);
cudaError_t cudaMemset2D(void *to, size_t pitch, int byte, size_t width, size_t height);
cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int byte, size_t width, size_t height,
                              cudaStream_t stream);
cudaError_t cudaMallocAsync(void **address, size_t length, cudaStream_t stream);
cudaError_t cudaFreeAsync(void *address, cudaStream_t stream);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);

cudaError_t cudaStreamCreate(cudaStream_t *stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaEventCreate(cudaEvent_t *event);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);

#endif
