/* Prints the wall time for each call of several kinds of GPU traffic, from the best of 5 rounds. */
#include "timing.h"

#include <algorithm>
#include <cstdio>
#include <thread>
#include <vector>

enum Work { SAME_COPY, COPIES, LAUNCHES, MIXED };
struct Kind {
    const char *name;
    Work work;
    int calls_between_waits, threads;
};
constexpr int CALLS = 12000;
constexpr size_t THREAD_BYTES = 16 << 20;
static char *host, *device;

__global__ void touch(char *to, int bytes, char *from)
{
    if (threadIdx.x < bytes)
        to[threadIdx.x] = *from;
}

static void loop(Kind kind, int thread)
{
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    unsigned random = 1 + thread;
    for (int call = 0; call < CALLS / kind.threads; call++) {
        random = random * 1664525 + 1013904223;
        size_t at = thread * THREAD_BYTES + (random >> 18) * 1024, bytes = 16 + (random >> 8) % 1000;
        if (kind.work == SAME_COPY)
            cudaMemcpyAsync(device, host, 64, cudaMemcpyHostToDevice, stream);
        else if (kind.work == COPIES || (kind.work == MIXED && call % 3 == 0))
            cudaMemcpyAsync(device + at, host + at, bytes, cudaMemcpyHostToDevice, stream);
        else if (kind.work == LAUNCHES || call % 3 == 1)
            touch<<<1, 32, 0, stream>>>(device + at, bytes, device + (at ^ 1024));
        else
            cudaMemcpyAsync(host + at, device + at, bytes, cudaMemcpyDeviceToHost, stream);
        if ((call + 1) % kind.calls_between_waits == 0)
            cudaStreamSynchronize(stream);
    }
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
}

static double one_round(Kind kind)
{
    double start = wall_nanoseconds();
    std::vector<std::thread> others;
    for (int thread = 1; thread < kind.threads; thread++)
        others.emplace_back(loop, kind, thread);
    loop(kind, 0);
    for (auto &other : others)
        other.join();
    return (wall_nanoseconds() - start) / CALLS;
}

int main()
{
    const Kind kinds[] = {{"same", SAME_COPY, 100, 1},    {"copies", COPIES, 100, 1}, {"long", COPIES, 1000, 1},
                          {"launches", LAUNCHES, 100, 1}, {"mixed", MIXED, 99, 1},    {"threads", MIXED, 99, 4}};
    if (cudaMallocHost(&host, 4 * THREAD_BYTES) || cudaMalloc(&device, 4 * THREAD_BYTES))
        return 1;
    for (Kind kind : kinds) {
        double best = 1e18;
        for (int round = 0; round < 5; round++)
            best = std::min(best, one_round(kind));
        printf("time %s %f\n", kind.name, best);
    }
    return cudaDeviceSynchronize();
}
