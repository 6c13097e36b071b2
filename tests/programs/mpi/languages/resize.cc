// The programs in this directory make the same calls. Each receives twice into pinned memory
// that it frees in between, and reduces one small buffer from two lines.
#include <mpi.h>

#include <cstdio>
#include <vector>

extern "C" {
#include <cuda_runtime.h>
}

constexpr int COUNT = 1 << 18;

static int exchange(int peer, int value)
{
    const std::vector<int> out(COUNT, value);
    MPI_Request request;
    int *in;
    cudaHostAlloc(reinterpret_cast<void **>(&in), COUNT * sizeof(int), 0); /* mark: allocate */
    MPI_Irecv(in, COUNT, MPI_INT, peer, 0, MPI_COMM_WORLD, &request); /* mark: receive */
    MPI_Send(out.data(), COUNT, MPI_INT, peer, 0, MPI_COMM_WORLD); /* mark: send */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    const int last = in[COUNT - 1];
    cudaFreeHost(in); /* mark: release */
    return last;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int total = exchange(1 - rank, 1) + exchange(1 - rank, 2);
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* mark: sum */
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* mark: sum again */
    if (rank == 0)
        std::printf("total %d\n", total);
    MPI_Finalize();
}
