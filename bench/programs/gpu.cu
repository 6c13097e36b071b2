/* Queues small copies or empty kernels, in turns through the runtime and straight to the driver.
 * Prints the nanoseconds of a runtime call, and its excess over the driver's.
 *
 *   gpu copy|launch ITERATIONS
 *
 * The driver's speed differs by a tenth from one process to the next; the excess does not.
 */
#include "timing.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <dlfcn.h>
#include <vector>

/* Short enough that no call has to wait for room in the queue. */
constexpr int BATCH = 100;

static cudaStream_t stream;

__global__ void nothing() {}

/* libc's own dlsym finds the driver's function, where a preloaded one would wrap it. */
template <typename Function> static Function unhooked(const char *name)
{
    auto lookup = (decltype(&dlsym))dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34");
    void *function = lookup ? lookup(dlopen("libcuda.so.1", RTLD_NOW), name) : nullptr;
    Dl_info owner;
    if (!function || !dladdr(function, &owner) || !strstr(owner.dli_fname, "/libcuda.so")) {
        fprintf(stderr, "cannot find the driver's own %s\n", name);
        exit(1);
    }
    return (Function)function;
}

template <typename Call> static double time_batch(Call call)
{
    int errors = 0;
    double start = wall_nanoseconds();
    for (int i = 0; i < BATCH; i++)
        errors |= call();
    double each = (wall_nanoseconds() - start) / BATCH;
    if (errors || cudaStreamSynchronize(stream))
        exit(1);
    return each;
}

static double median(std::vector<double> &values)
{
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

template <typename Runtime, typename Driver> static void compare(long iterations, Runtime runtime, Driver driver)
{
    std::vector<double> whole, excess;
    for (long batch = iterations / BATCH; batch--;) {
        whole.push_back(time_batch(runtime));
        excess.push_back(whole.back() - time_batch(driver));
    }
    printf("%f %f\n", median(whole), median(excess));
}

int main(int argc, char **argv)
{
    void *host, *device;
    cudaFunction_t kernel;
    if (argc != 3 || cudaHostAlloc(&host, 64, 0) || cudaMalloc(&device, 64) || cudaStreamCreate(&stream) ||
        cudaGetFuncBySymbol(&kernel, (void *)nothing))
        return 2;
    auto copy = unhooked<decltype(&cuMemcpyHtoDAsync_v2)>("cuMemcpyHtoDAsync_v2");
    auto launch = unhooked<decltype(&cuLaunchKernel)>("cuLaunchKernel");
    if (!strcmp(argv[1], "copy"))
        compare(
            atol(argv[2]), [&] { return cudaMemcpyAsync(device, host, 64, cudaMemcpyHostToDevice, stream); },
            [&] { return copy((CUdeviceptr)device, host, 64, stream); });
    else
        compare(
            atol(argv[2]), [&] { return nothing<<<1, 1, 0, stream>>>(), 0; },
            [&] { return launch(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr); });
    return 0;
}
