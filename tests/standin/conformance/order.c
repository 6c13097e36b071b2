/* Which calls wait for which queued work. A spinning kernel keeps that work from ending early. */
#include "conformance.h"

#include "../kernels.h"

enum { SPIN_NANOSECONDS = 60000000, LENGTH = 4 << 20, SMALL = 4096 };

static struct kernels kernels;
static volatile char *flag;
static CUstream blocking, non_blocking;
static CUdeviceptr device, spare_device, spare_small, spare_ordered;
static char *host, *plain, *spare_host, *spare_small_host, *registered;

static void set_up(void)
{
    MUST(load_kernels(&kernels));
    flag = pinned(SMALL);
    blocking = new_stream(CU_STREAM_DEFAULT), non_blocking = new_stream(CU_STREAM_NON_BLOCKING);
    device = on_device(2 * LENGTH), host = pinned(LENGTH);
    plain = pageable(NULL, LENGTH, OLD), registered = pageable(NULL, SMALL, OLD);
    on_device(SMALL);
}

static void queue_flag(CUstream stream)
{
    *flag = OLD;
    MUST(LAUNCH(kernels.spin, stream, SPIN_NANOSECONDS));
    MUST(LAUNCH(kernels.fill, stream, (CUdeviceptr)flag, 1, NEW));
}

static const char *progress(void)
{
    return *flag == NEW ? "done" : "pending";
}

static void make_spares(void)
{
    spare_host = spare_host ?: pinned(LENGTH);
    spare_small_host = spare_small_host ?: pinned(SMALL);
    spare_device = spare_device ?: on_device(LENGTH);
    spare_small = spare_small ?: on_device(SMALL);
    if (!spare_ordered)
        MUST(cuMemAllocAsync(&spare_ordered, SMALL, NULL));
    cuMemHostRegister(registered, SMALL, 0);
    MUST(cuCtxSynchronize());
}

#define TAKE(spare) \
    ({ \
        __typeof__(spare) taken = spare; \
        spare = 0; \
        taken; \
    })

/* Lists the streams whose work has ended when `call` returns. */
#define WAITS(name, call) \
    do { \
        printf("%s waits for:", name); \
        for (size_t i = 0; i < COUNT(busy); i++) { \
            make_spares(); \
            queue_flag(busy[i]); \
            MUST(call); \
            printf(" %s", *flag == NEW ? names[i] : "-"); \
        } \
        putchar('\n'); \
    } while (0)

static CUresult record_and_wait(CUstream stream)
{
    CUevent event;
    return cuEventCreate(&event, 0) ?: cuEventRecord(event, stream) ?: cuEventSynchronize(event);
}

static CUresult poll_stream(CUstream stream)
{
    CUresult result;
    while ((result = cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY)
        continue;
    return result;
}

void waits(void)
{
    set_up();
    const CUstream busy[] = {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, new_stream(CU_STREAM_DEFAULT),
                             new_stream(CU_STREAM_NON_BLOCKING)};
    const char *names[] = {"legacy", "per-thread", "blocking", "non-blocking"};
    CUdeviceptr made;
    void *made_host;
    WAITS("context synchronize", cuCtxSynchronize());
    WAITS("legacy stream synchronize", cuStreamSynchronize(NULL));
    WAITS("per-thread stream synchronize", cuStreamSynchronize(CU_STREAM_PER_THREAD));
    WAITS("idle blocking stream synchronize", cuStreamSynchronize(blocking));
    WAITS("idle non-blocking stream synchronize", cuStreamSynchronize(non_blocking));
    WAITS("legacy stream query", poll_stream(NULL));
    WAITS("idle blocking stream query", poll_stream(blocking));
    WAITS("event in the legacy stream", record_and_wait(NULL));
    WAITS("event in a blocking stream", record_and_wait(blocking));
    WAITS("event in a non-blocking stream", record_and_wait(non_blocking));
    WAITS("blocking download", cuMemcpyDtoH(host, device, SMALL));
    WAITS("blocking copy of no bytes", cuMemcpyDtoH(host, device, 0));
    WAITS("device allocation", cuMemAlloc(&made, LENGTH));
    WAITS("pinned allocation", cuMemHostAlloc(&made_host, LENGTH, 0));
    WAITS("registration", cuMemHostRegister(pageable(NULL, SMALL, OLD), SMALL, 0));
    WAITS("device free", cuMemFree(TAKE(spare_device)));
    WAITS("device free beside a neighbour", cuMemFree(TAKE(spare_small)));
    WAITS("pinned free", cuMemFreeHost(TAKE(spare_host)));
    WAITS("pinned free beside a neighbour", cuMemFreeHost(TAKE(spare_small_host)));
    WAITS("unregistration", cuMemHostUnregister(registered));
    WAITS("free of null", cuMemFree(0));
    WAITS("stream-ordered free", cuMemFreeAsync(TAKE(spare_ordered), NULL));
    WAITS("blocking free of stream-ordered memory", cuMemFree(TAKE(spare_ordered)));
}

#define RETURNS(name, call) \
    (MUST(cuCtxSynchronize()), queue_flag(NULL), MUST(call), \
     fact(name, "returns with its stream %s", progress()))

void returns(void)
{
    set_up();
    RETURNS("small pinned upload", cuMemcpyHtoD(device, host, SMALL));
    RETURNS("large pinned upload", cuMemcpyHtoD(device, host, LENGTH));
    RETURNS("small pageable upload", cuMemcpyHtoD(device, plain, SMALL));
    RETURNS("large pageable upload", cuMemcpyHtoD(device, plain, LENGTH));
    RETURNS("copy within the device", cuMemcpyDtoD(device, device + LENGTH, LENGTH));
    RETURNS("copy within the host", cuMemcpy((CUdeviceptr)host, (CUdeviceptr)plain, SMALL));
    RETURNS("device memset", cuMemsetD8(device, NEW, LENGTH));
    RETURNS("pinned memset", cuMemsetD8((CUdeviceptr)host, NEW, LENGTH));
    RETURNS("asynchronous pinned memset", cuMemsetD8Async((CUdeviceptr)host, NEW, LENGTH, NULL));
    RETURNS("asynchronous small pageable upload", cuMemcpyHtoDAsync(device, plain, SMALL, NULL));
    RETURNS("asynchronous large pageable upload", cuMemcpyHtoDAsync(device, plain, LENGTH, NULL));
    RETURNS("asynchronous small pageable download", cuMemcpyDtoHAsync(plain, device, SMALL, NULL));
    RETURNS("asynchronous copy within pinned memory",
            cuMemcpyAsync((CUdeviceptr)host, (CUdeviceptr)host + SMALL, SMALL, NULL));
    for (int is_pinned = 0; is_pinned < 2; is_pinned++)
        for (size_t length = SMALL; length <= LENGTH; length *= 32) {
            char *source = memset(is_pinned ? host : plain, OLD, length);
            queue_flag(NULL);
            MUST(cuMemcpyHtoDAsync(device, source, length, NULL));
            memset(source, NEW, length);
            printf("queued upload of %zu %s bytes reads them %s\n", length,
                   is_pinned ? "pinned" : "pageable",
                   device_byte(device + length - 1) == OLD ? "in the call" : "later");
        }
}

static void note_progress(void *seen)
{
    *(const char **)seen = progress();
}

void events(void)
{
    set_up();
    CUevent event;
    MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    fact("query an event that was never recorded", "%d", cuEventQuery(event));
    queue_flag(non_blocking);
    MUST(cuEventRecord(event, non_blocking));
    fact("query a pending event", "%d", cuEventQuery(event));
    MUST(cuStreamWaitEvent(blocking, event, 0));
    fact("query a stream that waits for it", "%d", cuStreamQuery(blocking));
    MUST(cuEventRecord(event, new_stream(CU_STREAM_NON_BLOCKING)));
    MUST(cuEventSynchronize(event));
    fact("wait for the event, recorded again elsewhere", "%s", progress());
    MUST(cuEventDestroy(event));
    MUST(cuStreamSynchronize(blocking));
    fact("wait for the stream that waited for its first record", "%s", progress());

    const char *seen = "not run";
    queue_flag(non_blocking);
    MUST(cuLaunchHostFunc(non_blocking, note_progress, &seen));
    MUST(cuStreamDestroy(non_blocking));
    fact("destroy a busy stream", "%s; host function %s", progress(), seen);
    MUST(cuCtxSynchronize());
    fact("  then the host function saw the work before it", "%s", seen);
}

static int capture_status(CUstream stream)
{
    CUstreamCaptureStatus status;
    MUST(cuStreamIsCapturing(stream, &status));
    return status;
}

void graphs(void)
{
    set_up();
    CUevent event;
    CUgraph graph;
    CUgraphExec executable;
    const CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUstream branch = new_stream(CU_STREAM_NON_BLOCKING);
    MUST(cuEventCreate(&event, 0));
    fact("capture the legacy stream", "%d", cuStreamBeginCapture(NULL, mode));
    MUST(cuStreamBeginCapture(non_blocking, mode));
    queue_flag(non_blocking);
    MUST(cuEventRecord(event, non_blocking));
    MUST(cuStreamWaitEvent(branch, event, 0));
    fact("a stream that waits for a captured event is capturing", "%d", capture_status(branch));
    MUST(cuMemcpyDtoHAsync(memset(host, OLD, SMALL), device, SMALL, branch));
    MUST(cuEventRecord(event, branch));
    MUST(cuStreamWaitEvent(non_blocking, event, 0));
    MUST(cuStreamEndCapture(non_blocking, &graph));
    fact("  after the capture", "%d", capture_status(branch));
    MUST(cuGraphInstantiate(&executable, graph, 0));
    MUST(cuGraphDestroy(graph));
    MUST(cuCtxSynchronize());
    fact("captured work", "%s; byte %d", progress(), *host);
    for (int launch = 0; launch < 2; launch++) {
        *flag = *host = OLD;
        MUST(cuGraphLaunch(executable, blocking));
        fact("launched graph", "%s; byte %d", progress(), *host);
        MUST(cuStreamSynchronize(blocking));
        fact("  after synchronizing", "%s; byte %d", progress(), *host);
    }
    MUST(cuGraphExecDestroy(executable));
    MUST(cuStreamBeginCapture(non_blocking, mode));
    fact("synchronize a capturing stream", "%d", cuStreamSynchronize(non_blocking));
    fact("  then end the capture", "%d", cuStreamEndCapture(non_blocking, &graph));
}

static void plain_calls(const char *name)
{
    queue_flag(NULL);
    MUST(cuMemsetD8(device, OLD, SMALL));
    const char *after_memset = progress();
    MUST(cuCtxSynchronize());
    queue_flag(NULL);
    MUST(cuMemcpyDtoD(device, device + LENGTH, SMALL));
    fact(name, "%s after a memset; %s after a device copy", after_memset, progress());
    MUST(cuCtxSynchronize());
}

void sync_memops(void)
{
    set_up();
    plain_calls("with no SYNC_MEMOPS");
    MUST(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, device));
    plain_calls("with SYNC_MEMOPS on the block");
    MUST(cuPointerSetAttribute(&(unsigned){0}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, device));
    MUST(cuCtxSetFlags(CU_CTX_SYNC_MEMOPS));
    plain_calls("with SYNC_MEMOPS on the context");
}

void two_contexts(void)
{
    CUcontext first, second;
    set_up();
    MUST(cuCtxGetCurrent(&first));
    MUST(cuCtxCreate(&second, NULL, 0, 0));
    MUST(cuCtxSetCurrent(first));
    queue_flag(blocking);
    MUST(cuCtxSetCurrent(second));
    MUST(cuStreamSynchronize(NULL));
    fact("after a wait for another context's legacy stream", "%s", progress());
    MUST(cuCtxSynchronize());
    fact("after a wait for another context", "%s", progress());
    MUST(cuCtxSynchronize_v2(first));
    fact("after a wait for its own, by name", "%s", progress());
}

void kernel_arguments(void)
{
    set_up();
    size_t offset, size = 0;
    MUST(cuFuncGetParamInfo(kernels.pack_structure, 0, &offset, &size));
    fact("a structure parameter", "%zu bytes; error %d for the next", size,
         cuFuncGetParamInfo(kernels.pack_structure, 1, &offset, &offset));
    CUdeviceptr words[] = {(CUdeviceptr)flag, (CUdeviceptr)host, 1, 1}, mapped;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, words, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    *flag = OLD, *host = NEW;
    MUST(cuLaunchKernel(kernels.pack, 1, 1, 1, 256, 1, 1, 0, blocking, NULL, extra));
    MUST(cuCtxSynchronize());
    fact("a launch with a packed buffer", "%s", progress());

    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    CUDA_KERNEL_NODE_PARAMS launch = {
        kernels.pack_structure, 1, 1, 1, 256, 1, 1, 0, (void *[]){words}, NULL, NULL, NULL};
    MUST(cuGraphCreate(&graph, 0));
    MUST(cuGraphAddKernelNode(&node, graph, NULL, 0, &launch));
    *flag = OLD, words[2] = 0;
    MUST(cuGraphInstantiate(&executable, graph, 0));
    MUST(cuGraphLaunch(executable, blocking));
    MUST(cuCtxSynchronize());
    fact("a kernel node whose arguments change after it is added", "%s", progress());

    unsigned access = 0;
    MUST(cuPointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, device));
    fact("access to a device block", "%u", access);
    MUST(cuMemHostRegister(registered, SMALL, 2));
    MUST(cuMemHostGetDevicePointer(&mapped, registered, 0));
    fact("registered memory on the device", "%s", sameness((void *)mapped, registered));
}
