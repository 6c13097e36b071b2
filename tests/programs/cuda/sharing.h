/* Rank 0 owns device blocks, and rank 1 maps them by IPC handle. */
#ifndef SHARING_H
#define SHARING_H

#include "cases.h"

enum { OWNER, PEER };

static inline void *new_block(size_t length, char byte)
{
    void *block;
    check(cudaMalloc(&block, length)); /* mark: allocate */
    set_device(block, byte, length);
    return block;
}

/* Returns the block to its owner, and a mapping of it to the peer. */
static inline void *share(void *block)
{
    cudaIpcMemHandle_t handle;
    if (rank == OWNER)
        check(cudaIpcGetMemHandle(&handle, block)); /* mark: export */
    MPI_Bcast(&handle, sizeof handle, MPI_BYTE, OWNER, MPI_COMM_WORLD);
    const unsigned flags = cudaIpcMemLazyEnablePeerAccess;
    if (rank == PEER)
        check(cudaIpcOpenMemHandle(&block, handle, flags)); /* mark: open */
    MPI_Barrier(MPI_COMM_WORLD);
    return block;
}

static inline void close_mapping(void *mapping)
{
    if (rank == PEER)
        check(cudaIpcCloseMemHandle(mapping));
    MPI_Barrier(MPI_COMM_WORLD);
}

static inline void free_block(void *block)
{
    if (rank == OWNER)
        check(cudaFree(block)); /* mark: free */
    MPI_Barrier(MPI_COMM_WORLD);
}

#endif
