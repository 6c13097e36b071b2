/* Sends a buffer that lazy_cache.c registers, releases it, and sends from its address again.
 *
 *   cached_send libc|raw BYTES registered|unregistered|dmabuf|device[-key|-renewed|-evicted]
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

/* The receive has no room, since this MPI cannot read a device. */
static void send_new_device_block(const char *how)
{
    void *first, *second;
    MPI_Request request;
    NEED(cudaMalloc(&first, 2 * MIB) == cudaSuccess);
    struct ibv_mr *region = cache_register(first, 2 * MIB);
    NEED(!cudaFree(first) && !cudaMalloc(&second, 2 * MIB) && second == first);
    MPI_Isend(second, MIB, MPI_BYTE, 0, 1, MPI_COMM_SELF, &request);
    if (strstr(how, "key"))
        mock_send(region, second, MIB);
    if (strstr(how, "renewed"))
        ibv_reg_mr(NULL, second, 2 * MIB, 0);
    if (strstr(how, "evicted"))
        ibv_dereg_mr(region);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    char *buffer = map_at(address_for_case(0), MIB);
    if (!strcmp(argv[3], "dmabuf"))
        ibv_reg_dmabuf_mr(NULL, 0, MIB, 0, -1, 0);
    if (strstr(argv[3], "device"))
        send_new_device_block(argv[3]);
    send_bytes(buffer, MIB, !strcmp(argv[3], "registered"));
    if (strcmp(argv[1], "raw"))
        munmap(buffer, MIB);
    else
        raw_unmap(buffer, MIB);
    send_bytes(map_at(buffer, MIB), atoi(argv[2]), 0);
    MPI_Finalize();
    return 0;
}
