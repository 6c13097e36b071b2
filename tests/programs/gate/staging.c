/* A resize bug for any number of ranks. Each macro makes a change that a project might see. */
#include <cuda_runtime.h>
#include <mpi.h>

#ifndef BYTES
#define BYTES (4 << 20)
#endif

#define SEND_TO_SELF(buffer, tag)                                                              \
    MPI_Sendrecv(buffer, BYTES / 2, MPI_BYTE, 0, tag, buffer + BYTES / 2, BYTES / 2, MPI_BYTE, \
                 0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE)

static void *transferred_buffer(void)
{
    char *buffer;
    cudaHostAlloc((void **)&buffer, BYTES, cudaHostAllocDefault);
    SEND_TO_SELF(buffer, 0);
    return buffer;
}

void send_up(char *buffer)
{
    SEND_TO_SELF(buffer, 1);
}

void send_down(char *buffer)
{
    SEND_TO_SELF(buffer, 2);
}

void restage_all_of_the_buffers_for_the_next_step(void)
{
#ifdef ANOTHER
    void *another = transferred_buffer();
    cudaFreeHost(another); /* mark: another */
    transferred_buffer();
#endif
#ifndef CURED
    void *buffer = transferred_buffer();
    cudaFreeHost(buffer); /* mark: release */
    transferred_buffer();
#endif
#ifdef TWO_USES
    for (int round = 0; round < 2; round++) {
        void *reused = transferred_buffer();
        cudaFreeHost(reused);
        cudaHostAlloc(&reused, BYTES, cudaHostAllocDefault);
        (round ? send_down : send_up)(reused);
    }
#endif
#ifdef TWIN
    buffer = transferred_buffer();
    cudaFreeHost(buffer); /* mark: twin */
    transferred_buffer();
#endif
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    transferred_buffer();
    restage_all_of_the_buffers_for_the_next_step();
    MPI_Finalize();
    return 0;
}
