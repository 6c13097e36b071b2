/* Graphs and stream capture. A graph is its work in the order of issue, which meets every dependency. */
#include "work.h"
#include <stdlib.h>

struct CUgraph_st {
    struct work *works;
    size_t count;
    /* While it is being captured. Streams and events hold the number, which outlasts that. */
    CUgraph next;
    unsigned long number;
    bool invalidated;
};

struct CUgraphExec_st {
    size_t count;
    struct work works[];
};

static CUgraph captures;

CUgraph capture_of(CUstream stream)
{
    CUgraph graph = captures;
    while (graph && graph->number != stream_named(stream)->capture)
        graph = graph->next;
    return graph;
}

CUresult refuse_in_capture(CUstream stream)
{
    CUgraph graph = capture_of(stream);
    if (!graph)
        return CUDA_SUCCESS;
    graph->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static void add_to_graph(CUgraph graph, const struct work *work)
{
    if (!(graph->works = reallocarray(graph->works, graph->count + 1, sizeof *work)))
        abort();
    graph->works[graph->count++] = *work;
}

/* Gives work to a stream, or to the graph that the stream is capturing. */
CUresult issue(CUstream stream, const struct work *work, enum timing timing)
{
    CUgraph graph = capture_of(stream);
    if (graph) {
        add_to_graph(graph, work);
        return CUDA_SUCCESS;
    }
    ticket own = queue_work(stream, work);
    if (timing == NOW)
        finish_work(own);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    static unsigned long last_number;
    (void)mode;
    ENTER(LIVE_CONTEXT);
    if (stream_named(stream) == stream_named(CU_STREAM_LEGACY))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (capture_of(stream))
        return CUDA_ERROR_ILLEGAL_STATE;
    CUgraph graph = malloc(sizeof *graph);
    if (!graph)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *graph = (struct CUgraph_st){.next = captures, .number = ++last_number};
    stream_named(stream)->capture = graph->number;
    captures = graph;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER(LIVE_CONTEXT);
    CUgraph graph = capture_of(stream);
    *status = !graph               ? CU_STREAM_CAPTURE_STATUS_NONE
              : graph->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *captured)
{
    ENTER(LIVE_CONTEXT);
    CUgraph graph = capture_of(stream), *link = &captures;
    if (!graph)
        return CUDA_ERROR_ILLEGAL_STATE;
    while (*link != graph)
        link = &(*link)->next;
    *link = graph->next;
    *captured = graph->invalidated ? NULL : graph;
    if (*captured)
        return CUDA_SUCCESS;
    cuGraphDestroy(graph);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

/* No call is refused for its mode here. */
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    static __thread CUstreamCaptureMode present;
    CUstreamCaptureMode former = present;
    present = *mode;
    *mode = former;
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    (void)flags;
    *graph = calloc(1, sizeof **graph);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *launch)
{
    static size_t last_node;
    (void)after, (void)count;
    ENTER(LIVE_CONTEXT);
    struct work work;
    if (!describe_launch(&work, launch))
        return CUDA_ERROR_INVALID_VALUE;
    add_to_graph(graph, &work);
    *node = (CUgraphNode)++last_node;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    (void)flags;
    ENTER(LIVE_CONTEXT);
    if (!(*executable = malloc(sizeof **executable + graph->count * sizeof *graph->works)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*executable)->count = graph->count;
    for (size_t i = 0; i < graph->count; i++)
        (*executable)->works[i] = graph->works[i];
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    ENTER(LIVE_CONTEXT);
    CUresult result = refuse_in_capture(stream);
    for (size_t i = 0; !result && i < executable->count; i++)
        queue_work(stream, &executable->works[i]);
    return result;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    free(executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    free(graph->works);
    free(graph);
    return CUDA_SUCCESS;
}
