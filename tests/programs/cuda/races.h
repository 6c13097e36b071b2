/* What the programs of harness/races.py share. Rank 0 runs each, and rank 1 is its peer. */
#ifndef RACES_H
#define RACES_H

#define _GNU_SOURCE
#include <mpi.h>

#include "cases.h"

enum { PART = 64 << 10 };

#define IGNORE MPI_STATUS_IGNORE
#define SHAPE 1, 1, 1, 256, 1, 1, 0

static cudaStream_t blocking, idle;
static cudaEvent_t event;
static MPI_Request request;
static CUdeviceptr words[4];
static void *pointers[4], *spare;
/* A kernel's other side: `input` holds NEW, and `output` OTHER. The buffer holds OLD at first. */
static void *input, *output;

static inline void pack_words(CUdeviceptr words[4], void *to, void *from)
{
    memcpy(words, (CUdeviceptr[]){ADDRESS(to), ADDRESS(from), PART, 1}, 4 * sizeof *words);
}

#define WRITE(words, buffer) pack_words(words, buffer, input)
#define READ(words, buffer) pack_words(words, output, buffer)
#define INTERIOR(words, buffer) pack_words(words, (char *)buffer + PART, input)

static inline void **on_heap(CUdeviceptr words[4])
{
    static void **list;
    list = list ?: malloc(4 * sizeof *list + 4 * sizeof *words);
    return point_to_each(list, memcpy(list + 4, words, 4 * sizeof *words));
}

static inline void **packed(CUdeviceptr words[4])
{
    static size_t size = 4 * sizeof *words;
    static void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, NULL, CU_LAUNCH_PARAM_BUFFER_SIZE,
                            &size, CU_LAUNCH_PARAM_END};
    extra[1] = words;
    return extra;
}

static inline CUgraphExec instantiated(CUgraph graph)
{
    CUgraphExec executable;
    check(cuGraphInstantiate(&executable, graph, 0));
    check(cuGraphDestroy(graph));
    return executable;
}

static inline CUgraphExec captured(CUdeviceptr words[4])
{
    CUgraph graph;
    check(cuStreamBeginCapture(idle, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check(cuLaunchKernel(kernels.pack, SHAPE, idle, point_to_each(pointers, words), NULL));
    check(cuStreamEndCapture(idle, &graph));
    return instantiated(graph);
}

static inline CUgraphExec built(CUdeviceptr words[4])
{
    CUgraph graph;
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS launch = {kernels.pack, SHAPE, on_heap(words), NULL, NULL, NULL};
    check(cuGraphCreate(&graph, 0));
    check(cuGraphAddKernelNode(&node, graph, NULL, 0, &launch));
    return instantiated(graph);
}

/* Blocks are never freed, so that no address comes back. */
static inline void *new_device(size_t length)
{
    void *block;
    check(cudaMalloc(&block, length));
    return block;
}

static inline void *new_pinned(size_t length)
{
    void *block;
    check(cudaHostAlloc(&block, length, 0));
    return block;
}

static inline void *new_managed(size_t length)
{
    void *block;
    check(cudaMallocManaged(&block, length, cudaMemAttachGlobal));
    return block;
}

static inline void prepare(void *buffer, size_t length)
{
    if (!input) {
        check(cudaStreamCreate(&blocking));
        check(cudaStreamCreateWithFlags(&idle, cudaStreamNonBlocking));
        check(cudaEventCreate(&event));
        set_device(input = new_device(PART), NEW, PART);
        output = new_device(PART);
    }
    set_device(output, OTHER, PART);
    set_device(buffer, OLD, length);
}

#define BEGIN(memory, length, chosen_stream, receives, sent_byte) \
    if (rank == 1) \
        return receives ? send_message(PART, 0x44) : expect_message(PART, sent_byte); \
    void *buffer = new_##memory(length); \
    prepare(buffer, length); \
    cudaStream_t queue = chosen_stream

#define END \
    check(cudaDeviceSynchronize()); \
    return OK

#endif
