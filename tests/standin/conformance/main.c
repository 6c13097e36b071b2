/* Prints what a CUDA driver does with memory and queued work, one `name: value` line per fact.
 *
 * expected.txt is the output on a real driver, and the stand-in must print the same.
 * To renew it on a machine with a GPU, build this directory's sources with `nvcc -lcuda` and run
 * the program.
 */
#include "conformance.h"
#include <sys/wait.h>

void must(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS) {
        fact("failed", "%s gave %d", call, result);
        exit(1);
    }
}

void effect(const char *name, CUresult result, const void *address)
{
    fact(name, "%d; %s; %s", result, calls_on(address), state_of(address));
}

const char *sameness(const void *first, const void *second)
{
    return first == second ? "same address" : "other address";
}

char *pinned(size_t length)
{
    void *block;
    MUST(cuMemHostAlloc(&block, length, 0));
    return block;
}

char *pageable(void *address, size_t length, int byte)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    return memset(mmap(address, length, PROT_READ | PROT_WRITE, flags, -1, 0), byte, length);
}

CUdeviceptr on_device(size_t length)
{
    CUdeviceptr block;
    MUST(cuMemAlloc(&block, length));
    MUST(cuMemcpyHtoD(block, pageable(NULL, length, FROM_DEVICE), length));
    MUST(cuCtxSynchronize());
    return block;
}

int device_byte(CUdeviceptr address)
{
    unsigned char byte;
    CUresult result = cuMemcpyDtoH(&byte, address, 1);
    return result ? -(int)result : byte;
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    MUST(cuStreamCreate(&stream, flags));
    return stream;
}

void start_driver(void)
{
    MUST(cuInit(0));
    use_primary();
}

int main(void)
{
    void (*const topics[])(void) = {
        allocation_and_release,
        neighbours,
        write_combined,
        device_addresses,
        misuse,
        stale_registration,
        ordering,
        virtual_memory,
        pools,
        teardown,
        lookups,
        device_kinds,
        device_bounds,
        memsets_and_kernels,
        shared_memory,
        waits,
        returns,
        events,
        graphs,
        sync_memops,
        two_contexts,
        kernel_arguments,
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    int failures = 0;
    /* A process per topic, so that none inherits the address layout left by another. */
    for (size_t i = 0; i < COUNT(topics); i++) {
        if (fork() == 0) {
            /* That topic forks, which it must do first. */
            if (topics[i] != shared_memory)
                start_driver();
            topics[i]();
            exit(0);
        }
        int status;
        wait(&status);
        if (status != 0) {
            fact("failed", "topic %zu ended with wait status %d", i, status);
            failures++;
        }
    }
    return failures != 0;
}
