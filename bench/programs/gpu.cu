/* Queues small copies or empty kernels. Prints nanoseconds for each call.
 *
 *   gpu copy|launch ITERATIONS
 */
#include "timing.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

/* Short enough that no call has to wait for room in the queue. */
constexpr int BATCH = 100;

__global__ void nothing() {}

int main(int argc, char **argv)
{
    void *host, *device;
    cudaStream_t stream;
    if (argc != 3 || cudaHostAlloc(&host, 64, 0) || cudaMalloc(&device, 64) || cudaStreamCreate(&stream))
        return 2;
    bool copies = !strcmp(argv[1], "copy");
    double best = 1e18;
    for (long batch = atol(argv[2]) / BATCH; batch--;) {
        double start = wall_nanoseconds();
        for (int i = 0; i < BATCH; i++) {
            if (copies)
                cudaMemcpyAsync(device, host, 64, cudaMemcpyHostToDevice, stream);
            else
                nothing<<<1, 1, 0, stream>>>();
        }
        double each = (wall_nanoseconds() - start) / BATCH;
        if (cudaStreamSynchronize(stream))
            return 1;
        best = each < best ? each : best;
    }
    printf("result %f 0\n", best);
    return 0;
}
