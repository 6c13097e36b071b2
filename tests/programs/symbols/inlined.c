/* Copies from a registered buffer whose pages an inlined function has replaced. */
#include <cuda_runtime.h>
#include <sys/mman.h>

enum { LENGTH = 1 << 20, ACCESS = PROT_READ | PROT_WRITE, FLAGS = MAP_PRIVATE | MAP_ANONYMOUS };

static inline __attribute__((always_inline)) int drop_pages(void *buffer)
{
    return munmap(buffer, LENGTH); /* mark: release */
}

static inline __attribute__((always_inline)) int renew(void *buffer)
{
    if (drop_pages(buffer)) /* mark: drop */
        return 1;
    return mmap(buffer, LENGTH, ACCESS, FLAGS | MAP_FIXED_NOREPLACE, -1, 0) != buffer;
}

int main(void)
{
    void *device;
    if (cudaMalloc(&device, LENGTH))
        return 2;
    void *buffer = mmap(0, LENGTH, ACCESS, FLAGS, -1, 0);
    if (cudaHostRegister(buffer, LENGTH, cudaHostRegisterDefault)) /* mark: register */
        return 2;
    if (renew(buffer)) /* mark: renew */
        return 2;
    return cudaMemcpy(device, buffer, LENGTH, cudaMemcpyHostToDevice) ? 2 : 0;
}
