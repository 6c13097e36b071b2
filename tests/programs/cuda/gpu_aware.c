/* See gpu_aware.h. Device messages are of MPI_BYTE, with at most one request pending, and each
 * cache has one entry. */
#include "gpu_aware.h"
#include <cuda.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct offer {
    CUdeviceptr address; /* zero if the bytes follow in a message */
    CUipcMemHandle handle;
};

static unsigned mode;
static const void *classified, *registered;
static bool classified_as_device;
static struct offer opened;
static CUdeviceptr mapping;
static struct staged {
    MPI_Request request;
    CUdeviceptr buffer;
    void *staging;
    int length;
    bool sending;
} pending;

#define MUST(call) must(call, #call)
static void must(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "gpu_aware: %s gave error %d\n", call, result);
        abort();
    }
}

static void close_mapping(void)
{
    if (opened.address)
        MUST(cuIpcCloseMemHandle(mapping));
    opened.address = 0;
}

void gpu_aware_mode(unsigned chosen)
{
    close_mapping();
    if (registered)
        MUST(cuMemHostUnregister((void *)registered));
    classified = registered = NULL;
    mode = chosen;
}

/* For programs that know nothing of this library. It honours MPICH 4.0's setting for its cache. */
__attribute__((constructor)) static void read_mode(void)
{
    mode = atoi(getenv("GPU_AWARE_MODE") ?: "0");
    if (!strcmp(getenv("MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE") ?: "", "0"))
        mode &= ~TRUST_OLD_MAPPING;
}

int MPIX_Query_cuda_support(void)
{
    return 1;
}

static bool on_device(const void *buffer)
{
    if (buffer != classified || !(mode & TRUST_OLD_KIND)) {
        unsigned type = 0;
        cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)buffer);
        classified = buffer;
        classified_as_device = type == CU_MEMORYTYPE_DEVICE;
    }
    return classified_as_device;
}

/* As in a rendezvous, the bytes leave only once the program waits. */
int MPI_Isend(const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    if (!on_device(buffer))
        return PMPI_Isend(buffer, count, type, peer, tag, comm, request);
    void *staging = malloc(count);
    int result = PMPI_Send_init(staging, count, type, peer, tag, comm, request);
    pending = (struct staged){*request, (CUdeviceptr)buffer, staging, count, true};
    return result;
}

int MPI_Irecv(void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    if (!on_device(buffer))
        return PMPI_Irecv(buffer, count, type, peer, tag, comm, request);
    void *staging = malloc(count);
    int result = PMPI_Irecv(staging, count, type, peer, tag, comm, request);
    pending = (struct staged){*request, (CUdeviceptr)buffer, staging, count, false};
    return result;
}

/* On a stream of its own, so that like a real library it waits for none of the program's work. */
static void copy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    static CUstream own;
    if (!own)
        MUST(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    MUST(cuMemcpyAsync(to, from, length, own));
    MUST(cuStreamSynchronize(own));
}

int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    if (!pending.staging || *request != pending.request)
        return PMPI_Wait(request, status);
    if (pending.sending) {
        copy((CUdeviceptr)pending.staging, pending.buffer, pending.length);
        PMPI_Start(request);
    }
    int result = PMPI_Wait(request, status);
    if (pending.sending)
        PMPI_Request_free(request);
    else
        copy(pending.buffer, (CUdeviceptr)pending.staging, pending.length);
    free(pending.staging);
    pending.staging = NULL;
    return result;
}

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
{
    struct offer offer = {.address = on_device(buffer) ? (CUdeviceptr)buffer : 0};
    if (mode & REGISTER_HOST_BUFFERS && !offer.address && !registered)
        MUST(cuMemHostRegister((void *)(registered = buffer), count, 0));
    if (mode & USE_IPC) {
        if (offer.address)
            MUST(cuIpcGetMemHandle(&offer.handle, offer.address));
        PMPI_Send(&offer, sizeof offer, MPI_BYTE, peer, tag, comm);
        if (offer.address)
            return PMPI_Recv(NULL, 0, MPI_BYTE, peer, tag, comm, MPI_STATUS_IGNORE);
    }
    if (!offer.address)
        return PMPI_Send(buffer, count, type, peer, tag, comm);
    void *staging = malloc(count);
    copy((CUdeviceptr)staging, offer.address, count);
    int result = PMPI_Send(staging, count, type, peer, tag, comm);
    free(staging);
    return result;
}

static CUdeviceptr mapping_for(const struct offer *offer)
{
    bool same_handle = !memcmp(&offer->handle, &opened.handle, sizeof opened.handle);
    if (offer->address != opened.address || !(same_handle || mode & TRUST_OLD_MAPPING)) {
        close_mapping();
        MUST(cuIpcOpenMemHandle(&mapping, offer->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        opened = *offer;
    }
    return mapping;
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
             MPI_Status *status)
{
    struct offer offer = {0};
    if (mode & USE_IPC)
        PMPI_Recv(&offer, sizeof offer, MPI_BYTE, peer, tag, comm, status);
    if (offer.address) {
        copy((CUdeviceptr)buffer, mapping_for(&offer), count);
        if (status != MPI_STATUS_IGNORE)
            PMPI_Status_set_elements(status, type, count);
        return PMPI_Send(NULL, 0, MPI_BYTE, peer, tag, comm);
    }
    if (!on_device(buffer))
        return PMPI_Recv(buffer, count, type, peer, tag, comm, status);
    void *staging = malloc(count);
    int result = PMPI_Recv(staging, count, type, peer, tag, comm, status);
    copy((CUdeviceptr)buffer, (CUdeviceptr)staging, count);
    free(staging);
    return result;
}
