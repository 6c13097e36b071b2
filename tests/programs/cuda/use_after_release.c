/* Pinned and device blocks that are used after their release. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "cases.h"
#include "gpu_aware.h"

enum state { LIVE, RELEASED };

/* Rank 0 makes the block and uses it. Rank 1 only takes or sends a message. */
static void *pinned_block(size_t length, enum state state)
{
    void *block;
    if (rank == 1)
        return NULL;
    check(cudaHostAlloc(&block, length, 0)); /* mark: allocate-pinned */
    memset(block, NEW, length);
    if (state == RELEASED)
        check(cudaFreeHost(block)); /* mark: free-pinned */
    return block;
}

static void *device_block(enum state state)
{
    void *block;
    if (rank == 1)
        return NULL;
    check(cudaMalloc(&block, LARGE)); /* mark: allocate-device */
    set_device(block, NEW, LARGE);
    if (state == RELEASED)
        check(cudaFree(block)); /* mark: free-device */
    return block;
}

static int sent(void *block)
{
    if (rank == 1)
        return expect_message(SMALL, NEW);
    return MPI_Send(MESSAGE(block, SMALL)); /* mark: send */
}

static int received(void *block)
{
    if (rank == 1)
        return send_message(SMALL, NEW);
    return MPI_Recv(MESSAGE(block, SMALL), MPI_STATUS_IGNORE); /* mark: receive */
}

static int uploaded(void *block)
{
    return rank == 1 ? OK : cudaMemcpy(device, block, SMALL, UPLOAD); /* mark: upload */
}

static int copied(void *block)
{
    return rank == 1 ? OK : cudaMemcpy(device, block, SMALL, ON_DEVICE); /* mark: copy */
}

static int cleared(void *block)
{
    return rank == 1 ? OK : cudaMemset(block, 0, SMALL); /* mark: memset */
}

static int pinned_send(void)
{
    return sent(pinned_block(LARGE, RELEASED));
}

static int pinned_receive(void)
{
    return received(pinned_block(LARGE, RELEASED));
}

static int pinned_upload(void)
{
    return uploaded(pinned_block(LARGE, RELEASED));
}

/* A neighbour keeps the pages, so this run is unharmed. */
static int small_pinned_send(void)
{
    void *neighbour = pinned_block(SMALL, LIVE);
    int outcome = sent(pinned_block(SMALL, RELEASED));
    check(cudaFreeHost(neighbour));
    return outcome;
}

static int device_send(void)
{
    return sent(device_block(RELEASED));
}

static int device_copy(void)
{
    return copied(device_block(RELEASED));
}

static int device_memset(void)
{
    return cleared(device_block(RELEASED));
}

static int managed_send(void)
{
    void *block;
    check(cudaMallocManaged(&block, LARGE, cudaMemAttachGlobal)); /* mark: allocate-managed */
    /* MPI maps memory for its first message, and would do so where the block was. */
    check(sent(memset(block, NEW, LARGE)));
    check(cudaFree(block)); /* mark: free-managed */
    return sent(block);
}

static int stream_ordered_memset(void)
{
    void *block;
    check(cudaMallocAsync(&block, LARGE, stream)); /* mark: allocate-async */
    check(cudaFreeAsync(block, stream));           /* mark: free-async */
    check(cudaStreamSynchronize(stream));
    return cleared(block);
}

static int mapped_memset(enum state state)
{
    const CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = grant.location};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr block;
    check(cuMemCreate(&handle, LARGE, &properties, 0));
    check(cuMemAddressReserve(&block, LARGE, 0, 0, 0));
    check(cuMemMap(block, LARGE, 0, handle, 0)); /* mark: map */
    check(cuMemSetAccess(block, LARGE, &grant, 1));
    /* The mapping keeps the memory. */
    check(cuMemRelease(handle));
    if (state == RELEASED)
        check(cuMemUnmap(block, LARGE)); /* mark: unmap */
    int outcome = cleared((void *)block);
    check(cudaDeviceSynchronize());
    if (state == LIVE)
        check(cuMemUnmap(block, LARGE));
    check(cuMemAddressFree(block, LARGE));
    return outcome;
}

static int unmapped_memset(void)
{
    return mapped_memset(RELEASED);
}

static int handle_released_first(void)
{
    return mapped_memset(LIVE);
}

/* This kernel never follows the pointer, or a real device might fault. */
static int device_kernel(void)
{
    void *block = device_block(RELEASED);
    return rank == 1 ? OK : LAUNCH(kernels.spin, stream, 0, ADDRESS(block)); /* mark: launch */
}

/* In these two, a new block has the address of a released one. */
static int pinned_allocated_again(void)
{
    void *old = pinned_block(LARGE, RELEASED), *block = pinned_block(LARGE, LIVE);
    require(block == old, "regain the address");
    return sent(block) ?: received(block) ?: uploaded(block) ?: (int)cudaFreeHost(block);
}

static int device_allocated_again(void)
{
    void *old = device_block(RELEASED), *block = device_block(LIVE);
    require(block == old, "regain the address");
    return sent(block) ?: copied(block) ?: cleared(block) ?: (int)cudaFree(block);
}

CASES(
    /* Faulty. */
    {"pinned-send", pinned_send},
    {"pinned-receive", pinned_receive},
    {"pinned-upload", pinned_upload},
    {"small-pinned-send", small_pinned_send},
    {"device-send", device_send},
    {"device-copy", device_copy},
    {"device-memset", device_memset},
    {"device-kernel", device_kernel},
    {"managed-send", managed_send},
    {"stream-ordered-memset", stream_ordered_memset},
    {"unmapped-memset", unmapped_memset},
    /* Correct. */
    {"pinned-allocated-again", pinned_allocated_again},
    {"device-allocated-again", device_allocated_again},
    {"handle-released-first", handle_released_first},
)
