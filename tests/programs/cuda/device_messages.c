/* Correct programs that some CUDA-aware libraries get wrong. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "cases.h"

enum { ROUNDS = 12 };

static int transfer(void *block, char byte)
{
    if (rank == 0) {
        set_device(block, byte, LARGE);
        return MPI_Send(MESSAGE(block, LARGE)); /* mark: send */
    }
    MPI_Recv(MESSAGE(device, LARGE), MPI_STATUS_IGNORE); /* mark: receive */
    return device_holds(device, LARGE, byte);
}

/* The driver API, since MVAPICH hears only the runtime's cudaFree. */
static int fresh_blocks(void)
{
    int wrong = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        CUdeviceptr block;
        check(cuMemAlloc(&block, LARGE));
        wrong += transfer((void *)block, round) != OK;
        MPI_Barrier(MPI_COMM_WORLD);
        check(cuMemFree(block));
    }
    if (rank == 1)
        dprintf(1, "%d wrong messages\n", wrong);
    return wrong ? WRONG : OK;
}

static int pool_block(void)
{
    void *block;
    check(cudaMallocAsync(&block, LARGE, stream)); /* mark: allocate-async */
    check(cudaStreamSynchronize(stream));
    return transfer(block, NEW) ?: (int)cudaFreeAsync(block, stream);
}

CASES({"fresh-blocks", fresh_blocks}, {"pool-block", pool_block})
