/* Sends a buffer that lazy_cache.c registers, releases it, and sends from its address again.
 *
 *   cached_send libc|raw BYTES registered|unregistered|dmabuf|device
 */
#define _GNU_SOURCE
#include "../mpi/pages.h"
#include "mock_verbs.h"

#include <cuda_runtime.h>

struct ibv_mr *cache_register(void *buffer, size_t length);

static void send_bytes(char *buffer, int length, int is_registered)
{
    static char target[MIB];
    MPI_Request request;
    MPI_Isend(memset(buffer, 1, length), length, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    if (is_registered)
        cache_register(buffer, MIB);
    MPI_Recv(target, length, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The receive is cancelled, since this MPI cannot write to a device. */
static void receive_into_new_device_block(void)
{
    void *first, *second;
    MPI_Request request;
    NEED(cudaMalloc(&first, 2 * MIB) == cudaSuccess);
    cache_register(first, 2 * MIB);
    NEED(!cudaFree(first) && !cudaMalloc(&second, 2 * MIB) && second == first);
    MPI_Irecv(second, MIB, MPI_BYTE, 0, 1, MPI_COMM_SELF, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    char *buffer = map_at(address_for_case(0), MIB);
    if (!strcmp(argv[3], "dmabuf"))
        ibv_reg_dmabuf_mr(NULL, 0, MIB, 0, -1, 0);
    if (!strcmp(argv[3], "device"))
        receive_into_new_device_block();
    send_bytes(buffer, MIB, !strcmp(argv[3], "registered"));
    if (strcmp(argv[1], "raw"))
        munmap(buffer, MIB);
    else
        raw_unmap(buffer, MIB);
    send_bytes(map_at(buffer, MIB), atoi(argv[2]), 0);
    MPI_Finalize();
    return 0;
}
