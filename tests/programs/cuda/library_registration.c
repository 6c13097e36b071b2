/* The MPI library registers a heap buffer with CUDA; the program frees it. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "cases.h"
#include "gpu_aware.h"
#include <malloc.h>
#include <stdint.h>

/* The next heap block has the same address, and the program registers it. */
static int register_after_library(bool library_lets_go)
{
    if (rank == 1)
        return expect_message(LENGTH, OLD);
    gpu_aware_mode(REGISTER_HOST_BUFFERS);
    mallopt(M_MMAP_THRESHOLD, LENGTH / 8);
    void *buffer = memset(malloc(LENGTH), OLD, LENGTH);
    MPI_Send(MESSAGE(buffer, LENGTH)); /* mark: send */
    if (library_lets_go)
        gpu_aware_mode(STAGE);
    /* Volatile, or the compiler may assume that a new block has a new address. */
    volatile uintptr_t address = (uintptr_t)buffer;
    free(buffer); /* mark: free */
    buffer = malloc(LENGTH);
    require((uintptr_t)buffer == address, "regain the address");
    int outcome = cudaHostRegister(buffer, LENGTH, cudaHostRegisterDefault); /* mark: register */
    if (outcome == OK)
        check(cudaHostUnregister(buffer));
    gpu_aware_mode(STAGE);
    free(buffer);
    return outcome;
}

static int library_keeps_it(void)
{
    return register_after_library(false);
}

static int library_ends_it(void)
{
    return register_after_library(true);
}

CASES(
    /* Faulty. */
    {"library-keeps-it", library_keeps_it},
    /* Correct. */
    {"library-ends-it", library_ends_it},
)
