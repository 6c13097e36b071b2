/* A kernel writes through a registration whose pages were replaced. See cases.h. */
#define _GNU_SOURCE
#include "cases.h"
#include <sys/mman.h>

static void *map_at(void *address)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    return memset(mmap(address, LENGTH, PROT_READ | PROT_WRITE, flags, -1, 0), OLD, LENGTH);
}

static void register_buffer(void *buffer)
{
    check(cudaHostRegister(buffer, LENGTH, cudaHostRegisterDefault)); /* mark: register */
}

static int fill_replaced(bool registers_again)
{
    void *buffer = map_at(NULL);
    register_buffer(buffer);
    if (registers_again)
        check(cudaHostUnregister(buffer));
    munmap(buffer, LENGTH); /* mark: unmap */
    map_at(buffer);
    if (registers_again)
        register_buffer(buffer);
    check(LAUNCH(kernels.fill, stream, ADDRESS(buffer), LENGTH, NEW)); /* mark: fill */
    check(cudaStreamSynchronize(stream));
    check(cudaHostUnregister(buffer));
    return holds(buffer, LENGTH, NEW);
}

static int old_registration(void)
{
    return fill_replaced(false);
}

static int new_registration(void)
{
    return fill_replaced(true);
}

CASES(
    /* Faulty. */
    {"old-registration", old_registration},
    /* Correct. */
    {"new-registration", new_registration},
)
