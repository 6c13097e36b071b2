/* An address that changes sides, unheard by the MPI library's cache. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "cases.h"
#include "gpu_aware.h"

static void *new_host_block(void)
{
    void *block;
    check(cudaHostAlloc(&block, LARGE, 0)); /* mark: allocate-host */
    return memset(block, NEW, LARGE);
}

static void *new_device_block(void)
{
    void *block;
    check(cudaMalloc(&block, LARGE)); /* mark: allocate-device */
    set_device(block, NEW, LARGE);
    return block;
}

static int receive_twice(void)
{
    int outcome = expect_message(SMALL, NEW) | expect_message(SMALL, NEW);
    gpu_aware_mode(STAGE);
    return outcome;
}

/* A library that still takes the address for host memory reads it with the CPU. */
static int host_then_device(unsigned mode)
{
    gpu_aware_mode(mode);
    if (rank == 1)
        return receive_twice();
    void *block = new_host_block();
    MPI_Send(MESSAGE(block, SMALL)); /* mark: first-as-host */
    check(cudaFreeHost(block));      /* mark: free-host */
    require(new_device_block() == block, "regain the address");
    MPI_Send(MESSAGE(block, SMALL)); /* mark: then-as-device */
    return cudaFree(block);
}

/* A library that still takes it for device memory asks for an IPC handle, and gives up. */
static int device_then_host(unsigned mode)
{
    gpu_aware_mode(USE_IPC | mode);
    if (rank == 1)
        return receive_twice();
    void *block = new_device_block();
    MPI_Send(MESSAGE(block, SMALL)); /* mark: first-as-device */
    check(cudaFree(block));          /* mark: free-device */
    require(new_host_block() == block, "regain the address");
    MPI_Send(MESSAGE(block, SMALL)); /* mark: then-as-host */
    return cudaFreeHost(block);
}

static int to_device_unheard(void)
{
    return host_then_device(TRUST_OLD_KIND);
}

static int to_host_unheard(void)
{
    return device_then_host(TRUST_OLD_KIND);
}

static int to_device_checked(void)
{
    return host_then_device(STAGE);
}

static int to_host_checked(void)
{
    return device_then_host(STAGE);
}

CASES(
    /* Faulty. */
    {"to-device-unheard", to_device_unheard},
    {"to-host-unheard", to_host_unheard},
    /* Correct. */
    {"to-device-checked", to_device_checked},
    {"to-host-checked", to_host_checked},
)
