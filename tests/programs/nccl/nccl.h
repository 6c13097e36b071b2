/* The calls of NCCL that the tests make, for the real library and for mock_nccl.c. */
#ifndef TESTS_NCCL_H
#define TESTS_NCCL_H

#include <stddef.h>

enum { NCCL_BYTE = 1, NCCL_FLOAT = 7, NCCL_SUM = 0 };
struct nccl_id {
    char bytes[128];
};

#define BUFFERS const void *from, void *to, size_t count, int type
#define ON void *comm, void *stream

int ncclGetUniqueId(struct nccl_id *id);
int ncclCommInitRank(void **comm, int size, struct nccl_id id, int rank);
int ncclCommDestroy(void *comm);
int ncclCommRegister(void *comm, void *buffer, size_t length, void **handle);
int ncclCommDeregister(void *comm, void *handle);
int ncclCommWindowRegister(void *comm, void *buffer, size_t length, void **window, int flags);
int ncclCommWindowDeregister(void *comm, void *window);
int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclSend(const void *from, size_t count, int type, int peer, ON);
int ncclRecv(void *to, size_t count, int type, int peer, ON);
int ncclBcast(void *buffer, size_t count, int type, int root, ON);
int ncclBroadcast(BUFFERS, int root, ON);
int ncclReduce(BUFFERS, int operation, int root, ON);
int ncclAllReduce(BUFFERS, int operation, ON);
int ncclReduceScatter(BUFFERS, int operation, ON);
int ncclAllGather(BUFFERS, ON);
int ncclAlltoAll(BUFFERS, ON);
int ncclGather(BUFFERS, int root, ON);
int ncclScatter(BUFFERS, int root, ON);

#endif
