/* Transfers that run past the end of a pinned or device block. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "cases.h"
#include "gpu_aware.h"

/* Each transfer takes a block's last SMALL bytes, and `excess` more. */
enum { EXCESS = 8 };

static char *pinned_block(size_t length)
{
    void *block;
    check(cudaHostAlloc(&block, length, 0)); /* mark: allocate-pinned */
    return memset(block, OLD, length);
}

static char *device_block(size_t length)
{
    void *block;
    check(cudaMalloc(&block, length)); /* mark: allocate-device */
    set_device(block, OLD, length);
    return block;
}

static int receive_beside_neighbour(size_t excess)
{
    if (rank == 1)
        return send_message(SMALL + excess, NEW);
    char *block = pinned_block(SMALL), *neighbour = pinned_block(SMALL);
    require(neighbour == block + SMALL, "get adjacent blocks");
    MPI_Recv(MESSAGE(block, SMALL + excess), MPI_STATUS_IGNORE); /* mark: receive */
    int outcome = holds(neighbour, SMALL, OLD);
    check(cudaFreeHost(neighbour));
    check(cudaFreeHost(block));
    return outcome;
}

static int send_end(char *block, size_t excess)
{
    if (rank == 1)
        return expect_message(SMALL + excess, OLD);
    return MPI_Send(MESSAGE(block + LARGE - SMALL, SMALL + excess)); /* mark: send */
}

static int send_pinned(size_t excess)
{
    char *block = pinned_block(LARGE);
    return send_end(block, excess) ?: (int)cudaFreeHost(block);
}

static int send_device(size_t excess)
{
    char *block = device_block(LARGE);
    return send_end(block, excess) ?: (int)cudaFree(block);
}

static int download(size_t excess)
{
    char *block = pinned_block(SMALL);
    int outcome = cudaMemcpy(block, device, SMALL + excess, DOWNLOAD); /* mark: download */
    check(cudaFreeHost(block));
    return outcome;
}

static int copy(size_t excess)
{
    char *block = device_block(SMALL);
    int outcome = cudaMemcpy(block, device, SMALL + excess, ON_DEVICE); /* mark: copy */
    check(cudaFree(block));
    return outcome;
}

static int clear(size_t excess)
{
    char *block = device_block(SMALL);
    int outcome = cudaMemsetAsync(block, 0, SMALL + excess, stream); /* mark: memset */
    check(cudaFree(block));
    return outcome;
}

static int clear_rows(size_t extra_rows)
{
    enum { WIDTH = 100, ROWS = 8 };
    void *block;
    size_t pitch;
    check(cudaMallocPitch(&block, &pitch, WIDTH, ROWS)); /* mark: allocate-pitched */
    /* The padding of each row belongs to the block. */
    int outcome = cudaMemset2D(block, pitch, 0, pitch, ROWS + extra_rows); /* mark: memset-rows */
    check(cudaFree(block));
    return outcome;
}

static int pinned_receive(void)
{
    return receive_beside_neighbour(EXCESS);
}

static int pinned_send(void)
{
    return send_pinned(EXCESS);
}

static int pinned_download(void)
{
    return download(EXCESS);
}

static int device_send(void)
{
    return send_device(EXCESS);
}

static int device_copy(void)
{
    return copy(EXCESS);
}

static int device_memset(void)
{
    return clear(EXCESS);
}

static int pitched_memset(void)
{
    return clear_rows(1);
}

static int messages_to_the_end(void)
{
    return receive_beside_neighbour(0) ?: send_pinned(0) ?: send_device(0);
}

static int copies_to_the_end(void)
{
    return download(0) ?: copy(0) ?: clear(0) ?: clear_rows(0);
}

CASES(
    /* Faulty. */
    {"pinned-receive", pinned_receive},
    {"pinned-send", pinned_send},
    {"pinned-download", pinned_download},
    {"device-send", device_send},
    {"device-copy", device_copy},
    {"device-memset", device_memset},
    {"pitched-memset", pitched_memset},
    /* Correct. */
    {"messages-to-the-end", messages_to_the_end},
    {"copies-to-the-end", copies_to_the_end},
)
