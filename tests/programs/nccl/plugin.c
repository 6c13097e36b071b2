/* A package that brings its own NCCL. The mock refuses to end another copy's communicator. */
#include "nccl.h"

int use_nccl(void)
{
    void *comm;
    return ncclCommInitRank(&comm, 1, (struct nccl_id){0}, 0) || ncclCommDestroy(comm);
}
