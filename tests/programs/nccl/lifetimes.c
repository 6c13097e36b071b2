/* Buffers of NCCL's, with one rank that sends to itself. See ../cuda/cases.h. */
#define _GNU_SOURCE
#include "../cuda/remapping.h"
#include "../cuda/two_streams.h"
#include "nccl.h"

static void *comm, *handle;

static void *new_comm(void)
{
    void *made;
    struct nccl_id id;
    check(ncclGetUniqueId(&id));
    check(ncclCommInitRank(&made, 1, id, 0));
    return made;
}

static void exchange(void *from, void *to, cudaStream_t sending, cudaStream_t receiving)
{
    check(ncclGroupStart());
    check(ncclSend(from, LENGTH, NCCL_BYTE, 0, comm, sending)); /* mark: send */
    check(ncclRecv(to, LENGTH, NCCL_BYTE, 0, comm, receiving)); /* mark: receive */
    check(ncclGroupEnd());
}

/* The first exchange sets up NCCL's channels, and waits for the device. */
static void *prepared(void *block)
{
    comm = new_comm();
    set_device(block, NEW, LENGTH);
    exchange(block, device, stream, stream);
    check(cudaDeviceSynchronize());
    set_device(device, OLD, LENGTH);
    return block;
}

static void *new_block(void)
{
    void *block;
    check(cudaMalloc(&block, LARGE));
    return prepared(block);
}

/* The stand-in runs work when it is waited for, and the second stream is to overtake. */
static void wait_for_both(void)
{
    check(cudaStreamSynchronize(second_stream(UNORDERED)));
    check(cudaDeviceSynchronize());
}

static int arrived(void)
{
    wait_for_both();
    check(ncclCommDestroy(comm));
    return device_holds(device, LENGTH, NEW);
}

WITH_TWIN(freed)
{
    void *block, *next;
    cudaStream_t second = second_stream(UNORDERED);
    check(cudaMallocAsync(&block, LENGTH, second));
    check(cudaStreamSynchronize(second));
    prepared(block);
    keep_busy(stream);
    exchange(block, device, stream, stream);
    check(cudaFreeAsync(block, second_stream(order))); /* mark: free */
    check(cudaMallocAsync(&next, LENGTH, second));
    require(next == block, "regain the address");
    check(cudaMemsetAsync(next, OTHER, LENGTH, second));
    return arrived();
}

WITH_TWIN(read_early)
{
    void *block = new_block();
    keep_busy(stream);
    check(ncclAllReduce(block, device, LENGTH, NCCL_BYTE, NCCL_SUM, comm, stream)); /* mark: sum */
    check(cudaMemcpyAsync(host, device, LENGTH, DOWNLOAD, second_stream(order))); /* mark: read */
    return arrived() ?: holds(host, LENGTH, NEW);
}

static cudaGraphExec_t captured(void *block)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    exchange(block, device, stream, stream);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph, 0));
    check(cudaGraphDestroy(graph));
    return executable;
}

static void replay(cudaGraphExec_t executable)
{
    check(cudaGraphLaunch(executable, stream)); /* mark: replay */
}

/* NCCL does not end a communicator while a graph has it. */
static int arrived_by(cudaGraphExec_t executable)
{
    wait_for_both();
    check(cudaGraphExecDestroy(executable));
    return arrived();
}

WITH_TWIN(graph_overwritten)
{
    void *block = new_block();
    cudaGraphExec_t executable = captured(block);
    replay(executable);
    check(cudaDeviceSynchronize());
    keep_busy(stream);
    replay(executable);
    check(cudaMemsetAsync(block, OTHER, LENGTH, second_stream(order))); /* mark: overwrite */
    return arrived_by(executable);
}

/* NCCL lets both streams wait for the whole group. */
static int group_in_two_streams(void)
{
    cudaStream_t second = second_stream(UNORDERED);
    void *block = new_block();
    exchange(block, device, second, stream);
    check(cudaStreamSynchronize(stream));
    check(cudaMemset(block, OTHER, LENGTH));
    return arrived();
}

/* Two sums that each work in place, over `shared` bytes in common. */
static int sums_in_one_group(size_t shared)
{
    char *first = new_block(), *second = first + LENGTH - shared;
    check(ncclGroupStart());
    check(ncclAllReduce(first, first, LENGTH, NCCL_BYTE, NCCL_SUM, comm, stream));
    check(ncclAllReduce(second, second, LENGTH, NCCL_BYTE, NCCL_SUM, comm, stream));
    check(ncclGroupEnd());
    wait_for_both();
    return ncclCommDestroy(comm);
}

static int group_side_by_side(void)
{
    return sums_in_one_group(0);
}

static int group_writes_twice(void)
{
    return sums_in_one_group(SMALL);
}

static int group_writes_its_source(void)
{
    char *block = new_block();
    exchange(block, block + LENGTH - SMALL, stream, stream);
    wait_for_both();
    return ncclCommDestroy(comm);
}

static int send_again(void *block)
{
    set_device(block, NEW, LENGTH);
    exchange(block, device, stream, stream);
    return arrived();
}

enum cure { NONE, DEREGISTER, REGISTER_AGAIN, SAME_PAGES, OTHER_COMM };

static int remapped_with(enum cure cure)
{
    CUmemGenericAllocationHandle pages = new_pages();
    void *block = prepared(map_pages(0, pages)), *again;
    void *owner = cure == OTHER_COMM ? new_comm() : comm;
    check(ncclCommRegister(owner, block, LARGE, &handle)); /* mark: register */
    if (cure == DEREGISTER)
        check(ncclCommDeregister(comm, handle));
    (cure == SAME_PAGES ? map_again : replace_pages)(block, pages);
    if (cure == DEREGISTER || cure == REGISTER_AGAIN)
        check(ncclCommRegister(comm, block, LARGE, &again));
    if (cure == REGISTER_AGAIN)
        check(ncclCommDeregister(comm, handle));
    return send_again(block);
}

#define REMAPPED(name, cure) \
    static int name(void) \
    { \
        return remapped_with(cure); \
    }

REMAPPED(remapped, NONE)
REMAPPED(registered_again, REGISTER_AGAIN)
REMAPPED(deregistered, DEREGISTER)
REMAPPED(same_pages, SAME_PAGES)
REMAPPED(other_comm, OTHER_COMM)

static int freed_registered(void)
{
    void *block;
    /* The block comes after NCCL's own, so that no other gap is nearer than its address. */
    prepared(device);
    check(cudaMalloc(&block, LARGE));
    check(ncclCommRegister(comm, block, LARGE, &handle)); /* mark: register-block */
    free_and_regain(block, LARGE);
    return send_again(block);
}

static int window_in(bool is_deregistered)
{
    CUmemGenericAllocationHandle pages = new_pages();
    void *block = prepared(map_pages(0, pages));
    check(ncclGroupStart());
    check(ncclCommWindowRegister(comm, block, LARGE, &handle, 0)); /* mark: window */
    check(ncclGroupEnd());
    require(handle, "make a window");
    if (is_deregistered)
        check(ncclCommWindowDeregister(comm, handle));
    replace_pages(block, pages);
    return send_again(block);
}

static int window(void)
{
    return window_in(false);
}

static int window_deregistered(void)
{
    return window_in(true);
}

static int graph_in(bool is_captured_again)
{
    CUmemGenericAllocationHandle pages = new_pages();
    void *block = prepared(map_pages(0, pages));
    cudaGraphExec_t executable = captured(block);
    if (is_captured_again)
        check(cudaGraphExecDestroy(executable));
    replace_pages(block, pages);
    set_device(block, NEW, LENGTH);
    executable = is_captured_again ? captured(block) : executable;
    replay(executable);
    return arrived_by(executable);
}

static int graph_remapped(void)
{
    return graph_in(false);
}

static int captured_again(void)
{
    return graph_in(true);
}

CASES(
    /* Faulty. */
    {"freed", freed},
    {"read-early", read_early},
    {"graph-overwritten", graph_overwritten},
    {"remapped", remapped},
    {"registered-again", registered_again},
    {"freed-registered", freed_registered},
    {"window", window},
    {"graph-remapped", graph_remapped},
    /* Not judged. */
    {"group-writes-twice", group_writes_twice},
    {"group-writes-its-source", group_writes_its_source},
    /* Correct. */
    {"group-side-by-side", group_side_by_side},
    {"freed-in-order", freed_ordered},
    {"read-in-order", read_early_ordered},
    {"graph-in-order", graph_overwritten_ordered},
    {"group-in-two-streams", group_in_two_streams},
    {"deregistered", deregistered},
    {"same-pages", same_pages},
    {"other-comm", other_comm},
    {"window-deregistered", window_deregistered},
    {"captured-again", captured_again},
)
