/* The part of the CUDA 13 driver API that the stand-in implements, with the real ABI. */
#ifndef STANDIN_CUDA_H
#define STANDIN_CUDA_H

#include "standin/driver_types.h"
#include "standin/per_thread.h"

#define CUDA_VERSION 13000

#define cuCtxCreate cuCtxCreate_v4
#define cuCtxDestroy cuCtxDestroy_v2
#define cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2
#define cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2
#define cuGetProcAddress cuGetProcAddress_v2
#define cuMemAlloc cuMemAlloc_v2
#define cuMemAllocHost cuMemAllocHost_v2
#define cuMemFree cuMemFree_v2
#define cuMemHostRegister cuMemHostRegister_v2
#define cuMemHostGetDevicePointer cuMemHostGetDevicePointer_v2
#define cuMemAllocPitch cuMemAllocPitch_v2
#define cuMemGetAddressRange cuMemGetAddressRange_v2
#define cuMemGetInfo cuMemGetInfo_v2
#define cuIpcOpenMemHandle cuIpcOpenMemHandle_v2
#define cuEventDestroy cuEventDestroy_v2
#define cuGraphAddKernelNode cuGraphAddKernelNode_v2
#define cuGraphInstantiate cuGraphInstantiateWithFlags
#define cuStreamDestroy cuStreamDestroy_v2

#define cuMemcpy STANDIN_PTDS(cuMemcpy)
#define cuMemcpyHtoD STANDIN_PTDS(cuMemcpyHtoD_v2)
#define cuMemcpyDtoH STANDIN_PTDS(cuMemcpyDtoH_v2)
#define cuMemcpyDtoD STANDIN_PTDS(cuMemcpyDtoD_v2)
#define cuMemcpy2D STANDIN_PTDS(cuMemcpy2D_v2)
#define cuMemcpy2DUnaligned STANDIN_PTDS(cuMemcpy2DUnaligned_v2)
#define cuMemcpyAsync STANDIN_PTSZ(cuMemcpyAsync)
#define cuMemcpyHtoDAsync STANDIN_PTSZ(cuMemcpyHtoDAsync_v2)
#define cuMemcpyDtoHAsync STANDIN_PTSZ(cuMemcpyDtoHAsync_v2)
#define cuMemcpyDtoDAsync STANDIN_PTSZ(cuMemcpyDtoDAsync_v2)
#define cuMemcpy2DAsync STANDIN_PTSZ(cuMemcpy2DAsync_v2)
#define cuMemsetD8 STANDIN_PTDS(cuMemsetD8_v2)
#define cuMemsetD32 STANDIN_PTDS(cuMemsetD32_v2)
#define cuMemsetD2D8 STANDIN_PTDS(cuMemsetD2D8_v2)
#define cuMemsetD8Async STANDIN_PTSZ(cuMemsetD8Async)
#define cuMemsetD32Async STANDIN_PTSZ(cuMemsetD32Async)
#define cuMemsetD2D8Async STANDIN_PTSZ(cuMemsetD2D8Async)
#define cuMemAllocAsync STANDIN_PTSZ(cuMemAllocAsync)
#define cuMemAllocFromPoolAsync STANDIN_PTSZ(cuMemAllocFromPoolAsync)
#define cuMemFreeAsync STANDIN_PTSZ(cuMemFreeAsync)
#define cuLaunchKernel STANDIN_PTSZ(cuLaunchKernel)
#define cuLaunchHostFunc STANDIN_PTSZ(cuLaunchHostFunc)
#define cuStreamQuery STANDIN_PTSZ(cuStreamQuery)
#define cuStreamSynchronize STANDIN_PTSZ(cuStreamSynchronize)
#define cuStreamWaitEvent STANDIN_PTSZ(cuStreamWaitEvent)
#define cuEventRecord STANDIN_PTSZ(cuEventRecord)
#define cuStreamBeginCapture STANDIN_PTSZ(cuStreamBeginCapture_v2)
#define cuStreamIsCapturing STANDIN_PTSZ(cuStreamIsCapturing)
#define cuStreamEndCapture STANDIN_PTSZ(cuStreamEndCapture)
#define cuGraphLaunch STANDIN_PTSZ(cuGraphLaunch)

/* The driver is built with hidden visibility and exports what is declared here. */
#pragma GCC visibility push(default)

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetCount(int *count);
typedef enum { CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS = 88 } CUdevice_attribute;
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device);
CUresult cuDeviceGetName(char *name, int capacity, CUdevice device);
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status);

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuDevicePrimaryCtxRelease(CUdevice device);
CUresult cuDevicePrimaryCtxReset(CUdevice device);
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active);
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *options, unsigned flags,
                     CUdevice device);
CUresult cuCtxDestroy(CUcontext context);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxSetFlags(unsigned flags);
CUresult cuCtxSynchronize(void);
CUresult cuCtxSynchronize_v2(CUcontext context);

CUresult cuMemHostAlloc(void **address, size_t length, unsigned flags);
CUresult cuMemAllocHost(void **address, size_t length);
CUresult cuMemFreeHost(void *address);
CUresult cuMemHostRegister(void *address, size_t length, unsigned flags);
CUresult cuMemHostUnregister(void *address);
CUresult cuMemHostGetDevicePointer(CUdeviceptr *on_device, void *address, unsigned flags);
CUresult cuMemAlloc(CUdeviceptr *address, size_t length);
CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                         unsigned element);
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t length, unsigned flags);
CUresult cuMemFree(CUdeviceptr address);

CUresult cuMemGetInfo(size_t *available, size_t *total);
CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *length, CUdeviceptr address);
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address);
CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address);

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address);
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult cuIpcCloseMemHandle(CUdeviceptr address);

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length);
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t length);
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t length);
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t length);
CUresult cuMemcpy2D(const CUDA_MEMCPY2D *rows);
CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *rows);
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream);
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t length, CUstream stream);
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t length, CUstream stream);
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream);
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream);

CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t count);
CUresult cuMemsetD32(CUdeviceptr to, unsigned word, size_t count);
CUresult cuMemsetD2D8(CUdeviceptr to, size_t pitch, unsigned char byte, size_t width,
                      size_t height);
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t count, CUstream stream);
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t count, CUstream stream);
CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char byte, size_t width,
                           size_t height, CUstream stream);

CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra);
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data);

CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamQuery(CUstream stream);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags);
CUresult cuStreamDestroy(CUstream stream);

CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventRecord(CUevent event, CUstream stream);
CUresult cuEventQuery(CUevent event);
CUresult cuEventSynchronize(CUevent event);
CUresult cuEventDestroy(CUevent event);

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode);
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status);
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph);
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode);
CUresult cuGraphCreate(CUgraph *graph, unsigned flags);
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *launch);
CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags);
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream);
CUresult cuGraphExecDestroy(CUgraphExec executable);
CUresult cuGraphDestroy(CUgraph graph);

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags which);
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t length, size_t alignment,
                             CUdeviceptr hint, unsigned long long flags);
CUresult cuMemAddressFree(CUdeviceptr address, size_t length);
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t length,
                     const CUmemAllocationProp *properties, unsigned long long flags);
CUresult cuMemRelease(CUmemGenericAllocationHandle handle);
CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle);
CUresult cuMemMap(CUdeviceptr address, size_t length, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult cuMemSetAccess(CUdeviceptr address, size_t length, const CUmemAccessDesc *grants,
                        size_t count);
CUresult cuMemUnmap(CUdeviceptr address, size_t length);

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties);
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants, size_t count);
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value);
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep);
CUresult cuMemPoolDestroy(CUmemoryPool pool);
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t length, CUstream stream);
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t length, CUmemoryPool pool,
                                 CUstream stream);
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream);

#pragma GCC visibility pop

#endif
