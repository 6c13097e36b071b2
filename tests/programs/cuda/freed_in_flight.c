/* Pinned and device blocks that are freed under a pending request. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "cases.h"
#include "gpu_aware.h"

enum kind { PINNED, DEVICE };
enum timing { FREE_FIRST, WAIT_FIRST };

static void *new_block(enum kind kind, char byte)
{
    void *block;
    if (kind == PINNED)
        check(cudaHostAlloc(&block, LARGE, 0)); /* mark: allocate-pinned */
    else
        check(cudaMalloc(&block, LARGE)); /* mark: allocate-device */
    set_device(block, byte, LARGE);
    return block;
}

static void free_block(enum kind kind, void *block)
{
    if (kind == PINNED)
        check(cudaFreeHost(block)); /* mark: free-pinned */
    else
        check(cudaFree(block)); /* mark: free-device */
}

/* Rank 1 acts only after the barrier. By then a new block, of OTHER bytes, has the address. */
static int replace_and_wait(enum kind kind, void *block, MPI_Request *request, enum timing timing)
{
    if (timing == WAIT_FIRST) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(request, MPI_STATUS_IGNORE);
    }
    free_block(kind, block);
    require(new_block(kind, OTHER) == block, "regain the address");
    if (timing == FREE_FIRST) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(request, MPI_STATUS_IGNORE);
    }
    int outcome = device_holds(block, LENGTH, OTHER);
    free_block(kind, block);
    return outcome;
}

static int send_and_replace(enum kind kind, enum timing timing)
{
    if (rank == 1) {
        MPI_Barrier(MPI_COMM_WORLD);
        return expect_message(LENGTH, NEW);
    }
    MPI_Request request;
    void *block = new_block(kind, NEW);
    MPI_Isend(MESSAGE(block, LENGTH), &request); /* mark: send */
    return replace_and_wait(kind, block, &request, timing);
}

static int receive_and_replace(enum kind kind, enum timing timing)
{
    if (rank == 1) {
        MPI_Barrier(MPI_COMM_WORLD);
        return send_message(LENGTH, NEW);
    }
    MPI_Request request;
    void *block = new_block(kind, OLD);
    MPI_Irecv(MESSAGE(block, LENGTH), &request); /* mark: receive */
    return replace_and_wait(kind, block, &request, timing);
}

/* Nothing takes the address, so the message has nowhere to land. */
static int pinned_receive_unmapped(void)
{
    char go = 0;
    if (rank == 1) {
        MPI_Recv(MESSAGE(&go, 1), MPI_STATUS_IGNORE);
        return send_message(SMALL, NEW);
    }
    MPI_Request request;
    void *block = new_block(PINNED, OLD);
    MPI_Irecv(MESSAGE(block, SMALL), &request); /* mark: small-receive */
    free_block(PINNED, block);
    MPI_Send(MESSAGE(&go, 1));
    return MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static int pinned_send(void)
{
    return send_and_replace(PINNED, FREE_FIRST);
}

static int pinned_receive(void)
{
    return receive_and_replace(PINNED, FREE_FIRST);
}

static int device_send(void)
{
    return send_and_replace(DEVICE, FREE_FIRST);
}

static int device_receive(void)
{
    return receive_and_replace(DEVICE, FREE_FIRST);
}

static int pinned_waited(void)
{
    return send_and_replace(PINNED, WAIT_FIRST) | receive_and_replace(PINNED, WAIT_FIRST);
}

static int device_waited(void)
{
    return send_and_replace(DEVICE, WAIT_FIRST) | receive_and_replace(DEVICE, WAIT_FIRST);
}

/* CUDA's own frees wait for queued copies. */
static int freed_under_copy(void)
{
    void *source = new_block(PINNED, NEW);
    keep_busy(stream);
    check(cudaMemcpyAsync(device, source, LENGTH, UPLOAD, stream));
    free_block(PINNED, source);
    return device_holds(device, LENGTH, NEW);
}

CASES(
    /* Faulty. */
    {"pinned-send", pinned_send},
    {"pinned-receive", pinned_receive},
    {"pinned-receive-unmapped", pinned_receive_unmapped},
    {"device-send", device_send},
    {"device-receive", device_receive},
    /* Correct. */
    {"pinned-waited", pinned_waited},
    {"device-waited", device_waited},
    {"freed-under-copy", freed_under_copy},
)
