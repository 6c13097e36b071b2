/* Which function cuGetProcAddress gives for a name, a version and a flag. */
#include "conformance.h"
#include <dlfcn.h>

static void look_up(const char *name, int version, int flags, const char *symbol)
{
    void *function = NULL;
    CUdriverProcAddressQueryResult status;
    CUresult result = cuGetProcAddress(name, &function, version, flags, &status);
    const char *found = function == dlsym(RTLD_DEFAULT, symbol) ? symbol : "another function";
    printf("look up %s at %d with flags %d: %d; status %d; %s\n", name, version, flags, result,
           status, function ? found : "null");
}

void lookups(void)
{
    look_up("cuGetProcAddress", 11030, 0, "cuGetProcAddress");
    look_up("cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2");
    look_up("cuMemFreeHost", 2000, 0, "cuMemFreeHost");
    look_up("cuMemFreeHost", 13000, 2, "cuMemFreeHost");
    look_up("cuMemHostRegister", 6050, 0, "cuMemHostRegister_v2");
    look_up("cuMemHostRegister_v2", 13000, 0, "cuMemHostRegister_v2");
    look_up("cuMemcpyHtoD", 3020, 0, "cuMemcpyHtoD_v2");
    look_up("cuMemcpyHtoD", 3020, 2, "cuMemcpyHtoD_v2");
    look_up("cuMemcpyHtoD", 7000, 2, "cuMemcpyHtoD_v2_ptds");
    look_up("cuMemcpyAsync", 13000, 0, "cuMemcpyAsync");
    look_up("cuMemcpyAsync", 13000, 2, "cuMemcpyAsync_ptsz");
    look_up("cuCtxCreate", 3020, 0, "cuCtxCreate_v2");
    look_up("cuCtxCreate", 13000, 0, "cuCtxCreate_v4");
    look_up("cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset");
    look_up("cuMemCreate", 10000, 0, "cuMemCreate");
    look_up("cuMemFreeHost", 99000, 0, "cuMemFreeHost");
    look_up("cuCtxSynchronize", 2000, 0, "cuCtxSynchronize");
    look_up("cuCtxSynchronize", 13000, 0, "cuCtxSynchronize_v2");
    look_up("cuMemAllocPitch", 3020, 0, "cuMemAllocPitch_v2");
    look_up("cuMemAllocAsync", 11020, 2, "cuMemAllocAsync_ptsz");
    look_up("cuIpcOpenMemHandle", 4010, 0, "cuIpcOpenMemHandle");
    look_up("cuIpcOpenMemHandle", 11000, 0, "cuIpcOpenMemHandle_v2");
    look_up("cuMemcpyDtoDAsync", 7000, 2, "cuMemcpyDtoDAsync_v2_ptsz");
    look_up("cuMemsetD8", 7000, 2, "cuMemsetD8_v2_ptds");
    look_up("cuMemsetD8Async", 7000, 2, "cuMemsetD8Async_ptsz");
    look_up("cuMemsetD2D8", 3020, 0, "cuMemsetD2D8_v2");
    look_up("cuLaunchKernel", 7000, 2, "cuLaunchKernel_ptsz");
    look_up("cuLaunchHostFunc", 10000, 2, "cuLaunchHostFunc_ptsz");
    look_up("cuEventRecord", 7000, 2, "cuEventRecord_ptsz");
    look_up("cuEventDestroy", 4000, 0, "cuEventDestroy_v2");
    look_up("cuStreamWaitEvent", 7000, 2, "cuStreamWaitEvent_ptsz");
    look_up("cuStreamBeginCapture", 10010, 0, "cuStreamBeginCapture_v2");
    look_up("cuStreamBeginCapture", 10010, 2, "cuStreamBeginCapture_v2_ptsz");
    look_up("cuGraphLaunch", 10000, 2, "cuGraphLaunch_ptsz");
}
