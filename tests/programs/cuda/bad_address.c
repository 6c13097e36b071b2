/* bad_address pinned|device: the CPU touches a block that it must not. */
#include <cuda_runtime.h>
#include <string.h>

int main(int argc, char **argv) {
    void *block = NULL;
    if (argc > 1 && !strcmp(argv[1], "pinned")) {
        cudaMallocHost(&block, 8 << 20); /* mark: pinned allocation */
        cudaFreeHost(block); /* mark: pinned release */
    } else {
        cudaMalloc(&block, 8 << 20); /* mark: device allocation */
    }
    return ((volatile char *)block)[64];
}
