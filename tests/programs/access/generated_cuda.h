/* Runs generated cases whose transfer is an asynchronous copy. */
#include "generated.h"

#include "../../standin/kernels.h"

static bool faulty;
static struct kernels kernels;
static cudaStream_t stream;
static void *device;

static void finish(void)
{
    require(!cudaStreamSynchronize(stream), "wait for the copy");
}

static bool own(unsigned char *buffer)
{
    static unsigned char uploaded[LARGEST];
    require(!cudaMemcpy(device, pattern + NEW, extent(), cudaMemcpyHostToDevice), "upload");
    require(!cudaDeviceSynchronize(), "wait for the device");
    /* The driver makes a small upload at once if its stream is idle. */
    require(!LAUNCH(kernels.spin, stream, 5000000), "keep the stream busy");
    bool is_wrong = exercise(buffer, faulty, finish);
    require(!cudaMemcpy(uploaded, device, extent(), cudaMemcpyDeviceToHost), "read the device");
    return is_wrong || !holds(uploaded, now->is_incoming ? NEW : OLD, NEW);
}

static void run_cases(const struct access_case *cases, int count)
{
    require(!cudaMalloc(&device, LARGEST), "allocate device memory");
    require(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    require(!load_kernels(&kernels), "load the kernels");
    for (now = cases; now < cases + count; now++)
        printf("%s %s\n", now->name, with_buffer(own) ? "WRONG" : "ok");
}
