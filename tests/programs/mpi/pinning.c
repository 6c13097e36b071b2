/* Pins and frees in a loop for longer than a small trace can hold, with one peak early on. */
#include "need.h"
#include <cuda_runtime.h>

enum { MIB = 1 << 20 };

int main(int argc, char **argv)
{
    int rank;
    void *kept, *peak, *block;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    NEED(!cudaHostAlloc(&kept, (rank + 1) * 2 * MIB, 0)); /* mark: kept */
    NEED(!cudaHostAlloc(&peak, 32 * MIB, 0));             /* mark: peak */
    MPI_Allreduce(MPI_IN_PLACE, peak, 1, MPI_INT, MPI_BOR, MPI_COMM_WORLD);
    NEED(!cudaFreeHost(peak));
    for (int round = 0; round < atoi(argv[1]); round++) {
        NEED(!cudaHostAlloc(&block, 4096, 0)); /* mark: loop */
        NEED(!cudaFreeHost(block));
    }
    MPI_Finalize();
    return 0;
}
