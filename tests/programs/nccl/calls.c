/* calls ROOT: makes each transfer once, as rank 1 of 4, with a count of 10 floats. */
#include "nccl.h"

#include <cuda_runtime.h>
#include <stdlib.h>

#define TEN 10, NCCL_FLOAT

int main(int argc, char **argv)
{
    int root = atoi(argv[argc - 1]);
    void *comm, *from, *to;
    return cudaMalloc(&from, 1024) || cudaMalloc(&to, 1024) ||
           ncclCommInitRank(&comm, 4, (struct nccl_id){0}, 1) || ncclSend(from, TEN, 0, comm, 0) ||
           ncclRecv(to, TEN, 0, comm, 0) || ncclBcast(to, TEN, root, comm, 0) ||
           ncclBroadcast(from, to, TEN, root, comm, 0) ||
           ncclReduce(from, to, TEN, NCCL_SUM, root, comm, 0) ||
           ncclAllReduce(from, to, TEN, NCCL_SUM, comm, 0) ||
           ncclReduceScatter(from, to, TEN, NCCL_SUM, comm, 0) ||
           ncclAllGather(from, to, TEN, comm, 0) || ncclAlltoAll(from, to, TEN, comm, 0) ||
           ncclGather(from, to, TEN, root, comm, 0) || ncclScatter(from, to, TEN, root, comm, 0) ||
           cudaDeviceSynchronize() || ncclCommDestroy(comm);
}
