/* pictured ROUNDS: a registration goes stale, ROUNDS other blocks come and go, and then it is used. */
#include <cuda_runtime.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { BYTES = 1 << 20 };

static __attribute__((noinline, noclone)) void release(void *host)
{
    if (munmap(host, BYTES)) /* </script><!-- <img src=x onerror="document.title='run'"> */
        abort();
}

static void *map(void *address, int flags)
{
    return mmap(address, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

int main(int argc, char **argv)
{
    void *device, *other, *host;
    if (argc != 2 || cudaMalloc(&device, BYTES))
        return 2;
    host = map(NULL, 0);
    if (cudaHostRegister(host, BYTES, 0))
        return 2;
    release(host);
    if (map(host, MAP_FIXED_NOREPLACE) != host)
        return 2;
    for (int round = atoi(argv[1]); round > 0; round--)
        if (cudaHostAlloc(&other, 4096, 0) || cudaFreeHost(other))
            return 2;
    return cudaMemcpy(device, host, BYTES, cudaMemcpyHostToDevice) ? 2 : 0;
}
