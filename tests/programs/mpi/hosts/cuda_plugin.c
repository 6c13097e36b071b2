/* A function for loader.c that calls the driver, and says where the driver was loaded. */
#define _GNU_SOURCE
#include <cuda.h>
#include <link.h>
#include <string.h>
#include <stdio.h>

static int print_if_driver(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    return strstr(object->dlpi_name, "libcuda.so") && printf("%lx\n", object->dlpi_addr);
}

void pin(void)
{
    CUcontext context;
    void *block;
    int error = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context);
    error = error || cuMemHostAlloc(&block, 1 << 20, 0); /* mark: allocate */
    error = error || cuMemFreeHost(block);
    printf("%s ", error ? "failed" : "pinned");
    dl_iterate_phdr(print_if_driver, NULL);
}
