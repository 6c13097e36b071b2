/* Memory released by a call that is not its own, with the error ignored. See cases.h. */
#define _GNU_SOURCE
#include "cases.h"

static char *pinned_block(void)
{
    void *block;
    check(cudaHostAlloc(&block, LARGE, 0)); /* mark: allocate-pinned */
    return memset(block, OLD, LARGE);
}

static void *device_block(void)
{
    void *block;
    check(cudaMalloc(&block, LARGE)); /* mark: allocate-device */
    return block;
}

static void *managed_block(void)
{
    void *block;
    check(cudaMallocManaged(&block, LARGE, cudaMemAttachGlobal)); /* mark: allocate-managed */
    return block;
}

static void *registered_block(void)
{
    void *block = aligned_alloc(4096, LENGTH);
    check(cudaHostRegister(block, LENGTH, cudaHostRegisterDefault)); /* mark: register */
    return block;
}

static int is_gone(void *block)
{
    unsigned type;
    return cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ADDRESS(block)) ? OK
                                                                                          : LEAKED;
}

static int by_cuda_free(void *block)
{
    cudaFree(block); /* mark: cuda-free */
    return is_gone(block);
}

static int by_free_host(void *block)
{
    cudaFreeHost(block); /* mark: free-host */
    return is_gone(block);
}

static int by_unregister_and_free(void *block)
{
    cudaHostUnregister(block); /* mark: unregister */
    int outcome = is_gone(block);
    free(block); /* mark: free */
    return outcome;
}

static int pinned_by_heap_free(void)
{
    return by_unregister_and_free(pinned_block());
}

static int pinned_by_cuda_free(void)
{
    return by_cuda_free(pinned_block());
}

static int pinned_by_inner_address(void)
{
    return by_free_host(pinned_block() + SMALL);
}

static int device_by_free_host(void)
{
    return by_free_host(device_block());
}

static int managed_by_free_host(void)
{
    return by_free_host(managed_block());
}

static int registered_by_free_host(void)
{
    return by_free_host(registered_block());
}

static int device_by_heap_free(void)
{
    free(device_block()); /* mark: free-device */
    return OK;
}

static int each_by_its_own(void)
{
    return by_free_host(pinned_block()) | by_cuda_free(device_block()) |
           by_cuda_free(managed_block()) | by_unregister_and_free(registered_block());
}

/* A library that is handed a pointer tries each call until one succeeds. */
static int probing_release(void)
{
    void *block = pinned_block();
    require(cudaHostUnregister(block) && cudaFree(block), "make the probes fail");
    return by_free_host(block);
}

static int null_pointers(void)
{
    return cudaFree(NULL) ?: cudaFreeHost(NULL);
}

CASES(
    /* Faulty. */
    {"pinned-by-heap-free", pinned_by_heap_free},
    {"pinned-by-cuda-free", pinned_by_cuda_free},
    {"pinned-by-inner-address", pinned_by_inner_address},
    {"device-by-free-host", device_by_free_host},
    {"device-by-heap-free", device_by_heap_free},
    {"managed-by-free-host", managed_by_free_host},
    {"registered-by-free-host", registered_by_free_host},
    /* Correct. */
    {"each-by-its-own", each_by_its_own},
    {"probing-release", probing_release},
    {"null-pointers", null_pointers},
)
