/* A function for loader.c that calls the driver, and says where the driver was loaded. */
#define _GNU_SOURCE
#include <cuda.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int print_if_driver(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (!strstr(object->dlpi_name, "libcuda.so"))
        return 0;
    char address[17];
    snprintf(address, sizeof address, "%lx", object->dlpi_addr);
    setenv("DRIVER_ADDRESS", address, 1);
    return puts(address), 1;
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
