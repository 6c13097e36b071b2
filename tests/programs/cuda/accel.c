#include "accel.h"
#include <cuda.h>
#include <string.h>

int accel_build(void *device, char *scratch, size_t length)
{
    CUresult error = cuMemsetD8((CUdeviceptr)device, 0, 4096);
    memset(scratch, 1, length);
    error |= cuMemcpyHtoD((CUdeviceptr)device, scratch, 4096);
    return error != CUDA_SUCCESS;
}
