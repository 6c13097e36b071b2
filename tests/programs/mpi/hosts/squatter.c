/* A function for loader.c that takes the address which cuda_plugin.c's driver has left. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

void squat(void)
{
    void *vacant = (void *)strtoul(getenv("DRIVER_ADDRESS"), NULL, 16);
    mmap(vacant, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}
