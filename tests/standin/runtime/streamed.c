/* The calls that may use the default stream. Built twice: once for each meaning of that stream. */
#include "runtime.h"

cudaError_t cudaMemcpy(void *to, const void *from, size_t length, enum cudaMemcpyKind kind)
{
    if (kind == cudaMemcpyHostToDevice)
        return FORWARD(cuMemcpyHtoD((CUdeviceptr)to, from, length));
    if (kind == cudaMemcpyDeviceToHost)
        return FORWARD(cuMemcpyDtoH(to, (CUdeviceptr)from, length));
    if (kind == cudaMemcpyDeviceToDevice)
        return FORWARD(cuMemcpyDtoD((CUdeviceptr)to, (CUdeviceptr)from, length));
    return FORWARD(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, length));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t length, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (kind == cudaMemcpyHostToDevice)
        return FORWARD(cuMemcpyHtoDAsync((CUdeviceptr)to, from, length, stream));
    if (kind == cudaMemcpyDeviceToHost)
        return FORWARD(cuMemcpyDtoHAsync(to, (CUdeviceptr)from, length, stream));
    if (kind == cudaMemcpyDeviceToDevice)
        return FORWARD(cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, length, stream));
    return FORWARD(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, length, stream));
}

static CUmemorytype memory_type(enum cudaMemcpyKind kind, enum cudaMemcpyKind host_on_this_side)
{
    if (kind == cudaMemcpyDefault)
        return CU_MEMORYTYPE_UNIFIED;
    bool host = kind == host_on_this_side || kind == cudaMemcpyHostToHost;
    return host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

static CUDA_MEMCPY2D rows_of(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                             size_t width, size_t height, enum cudaMemcpyKind kind)
{
    return (CUDA_MEMCPY2D){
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
}

cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                         size_t width, size_t height, enum cudaMemcpyKind kind)
{
    CUDA_MEMCPY2D rows = rows_of(to, to_pitch, from, from_pitch, width, height, kind);
    return FORWARD(cuMemcpy2DUnaligned(&rows));
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream)
{
    CUDA_MEMCPY2D rows = rows_of(to, to_pitch, from, from_pitch, width, height, kind);
    return FORWARD(cuMemcpy2DAsync(&rows, stream));
}

cudaError_t cudaMemset(void *to, int byte, size_t length)
{
    return FORWARD(cuMemsetD8((CUdeviceptr)to, byte, length));
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t length, cudaStream_t stream)
{
    return FORWARD(cuMemsetD8Async((CUdeviceptr)to, byte, length, stream));
}

cudaError_t cudaMemset2D(void *to, size_t pitch, int byte, size_t width, size_t height)
{
    return FORWARD(cuMemsetD2D8((CUdeviceptr)to, pitch, byte, width, height));
}

cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int byte, size_t width, size_t height,
                              cudaStream_t stream)
{
    return FORWARD(cuMemsetD2D8Async((CUdeviceptr)to, pitch, byte, width, height, stream));
}

cudaError_t cudaMallocAsync(void **address, size_t length, cudaStream_t stream)
{
    return FORWARD(cuMemAllocAsync((CUdeviceptr *)address, length, stream));
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream)
{
    return FORWARD(cuMemFreeAsync((CUdeviceptr)address, stream));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data)
{
    return FORWARD(cuLaunchHostFunc(stream, function, data));
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return FORWARD(cuStreamQuery(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return FORWARD(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    return FORWARD(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return FORWARD(cuEventRecord(event, stream));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    return FORWARD(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    return FORWARD(cuStreamEndCapture(stream, graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    return FORWARD(cuGraphLaunch(executable, stream));
}
