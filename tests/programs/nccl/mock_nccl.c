/* Stands for NCCL on the stand-in driver. With one rank, a send to itself and an all-reduce of bytes
 * really copy. Nothing else moves data. */
#include "nccl.h"

#include <cuda.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct comm {
    int size, rank;
    const char *maker;
};

static struct {
    const void *from;
    void *to, *stream, **window;
    size_t length;
    int depth;
} group;

/* Tells the copies of this library apart. */
static const char mark;

static int copy(void *to, const void *from, size_t length, void *stream)
{
    return cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, length, stream);
}

int ncclGetUniqueId(struct nccl_id *id)
{
    return 0;
}

int ncclCommInitRank(void **comm, int size, struct nccl_id id, int rank)
{
    struct comm *made = *comm = malloc(sizeof *made);
    *made = (struct comm){size, rank, &mark};
    return 0;
}

int ncclCommDestroy(void *comm)
{
    int is_foreign = ((struct comm *)comm)->maker != &mark;
    free(comm);
    return is_foreign;
}

int ncclCommCount(struct comm *comm, int *size)
{
    *size = comm->size;
    return 0;
}

int ncclCommUserRank(struct comm *comm, int *rank)
{
    *rank = comm->rank;
    return 0;
}

/* As in NCCL, a second registration of an address gets the first one's handle. */
int ncclCommRegister(void *comm, void *buffer, size_t length, void **handle)
{
    *handle = (void *)((size_t)buffer ^ (size_t)comm);
    return 0;
}

int ncclCommDeregister(void *comm, void *handle)
{
    return 0;
}

int ncclGroupStart(void)
{
    group.depth++;
    return 0;
}

int ncclGroupEnd(void)
{
    if (--group.depth)
        return 0;
    if (group.window)
        *group.window = &group;
    int error = group.from && group.to ? copy(group.to, group.from, group.length, group.stream) : 0;
    group = (typeof(group)){0};
    return error;
}

int ncclCommWindowRegister(void *comm, void *buffer, size_t length, void **window, int flags)
{
    ncclGroupStart();
    *window = NULL;
    group.window = window;
    return ncclGroupEnd();
}

int ncclCommWindowDeregister(void *comm, void *window)
{
    return 0;
}

int ncclSend(const void *from, size_t count, int type, int peer, ON)
{
    group.from = group.depth ? from : NULL;
    return 0;
}

int ncclRecv(void *to, size_t count, int type, int peer, ON)
{
    if (group.depth)
        group.to = to, group.length = count, group.stream = stream;
    return 0;
}

int ncclAllReduce(BUFFERS, int operation, ON)
{
    return ((struct comm *)comm)->size == 1 && from != to ? copy(to, from, count, stream) : 0;
}

int ncclBcast(void *buffer, size_t count, int type, int root, ON)
{
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

#define MOVES_NOTHING(name, ...) \
    int name(BUFFERS, ##__VA_ARGS__, ON) \
    { \
        return 0; \
    }

MOVES_NOTHING(ncclBroadcast, int root)
MOVES_NOTHING(ncclReduce, int operation, int root)
MOVES_NOTHING(ncclReduceScatter, int operation)
MOVES_NOTHING(ncclAllGather)
MOVES_NOTHING(ncclAlltoAll)
MOVES_NOTHING(ncclGather, int root)
MOVES_NOTHING(ncclScatter, int root)
