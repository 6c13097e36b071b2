/* Prints the GB/s of plain copies of pinned memory, to the GPU and back, by the host's clock. */
#include <cuda_runtime.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { BYTES = 256 << 20, COPIES = 20 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int print_rate(void *to, const void *from, enum cudaMemcpyKind kind) {
    int failed = cudaMemcpy(to, from, BYTES, kind);
    double start = now();
    for (int copy = 0; copy < COPIES; copy++) failed |= cudaMemcpy(to, from, BYTES, kind);
    printf("%f\n", (double)BYTES * COPIES / (now() - start) / 1e9);
    return failed;
}

int main(void) {
    void *host, *device;
    if (cudaMallocHost(&host, BYTES) || cudaMalloc(&device, BYTES)) return 1;
    memset(host, 1, BYTES);
    return print_rate(device, host, cudaMemcpyHostToDevice) ||
           print_rate(host, device, cudaMemcpyDeviceToHost);
}
