/* Registers with the network what is pinned already, or is no host memory. With mock_verbs.c. */
#include <cuda_runtime.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_reg_mr

enum { MIB = 1 << 20 };

int main(void)
{
    void *pinned, *device;
    char *heap = malloc(8 * MIB);
    if (cudaHostAlloc(&pinned, 16 * MIB, 0) || cudaMalloc(&device, 64 * MIB))
        return 2;
    ibv_reg_mr(NULL, pinned, 4 * MIB, 0); /* mark: in-pinned */
    ibv_reg_mr(NULL, device, 64 * MIB, 0); /* mark: in-device */
    ibv_reg_mr(NULL, heap, 3 * MIB, 0);    /* mark: first */
    ibv_reg_mr(NULL, heap, 8 * MIB, 0);    /* mark: overlapping */
    return cudaFreeHost(pinned);
}
