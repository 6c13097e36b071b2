/* Pinned blocks: their addresses and pages, and calls that misuse them. */
#include "conformance.h"
#include <sys/wait.h>

void allocation_and_release(void)
{
    const size_t lengths[] = {4 * KIB, MIB, MIB + KIB, 3 * MIB + KIB, 4 * MIB, 64 * MIB};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        fact("block", "%zu KiB", lengths[i] / KIB);
        forget_calls();
        char *block = pinned(lengths[i]);
        fact("  allocate", "%s", calls_on(block));
        int page = hold_page(block);
        EFFECT("  free", cuMemFreeHost(block), block);
        char *next = pinned(lengths[i]);
        fact("  allocate again", "%s, %s", sameness(block, next), compare_page(page, next));
        MUST(cuMemFreeHost(next));
    }
}

void neighbours(void)
{
    char *first = pinned(4 * KIB), *second = pinned(4 * KIB);
    fact("distance between small blocks", "%td", second - first);
    int page = hold_page(first);
    EFFECT("free beside a neighbour", cuMemFreeHost(first), first);
    char *next = pinned(4 * KIB);
    fact("allocate beside a neighbour", "%s, %s", sameness(first, next), compare_page(page, next));
    MUST(cuMemFreeHost(next));
    EFFECT("free the last neighbour", cuMemFreeHost(second), second);

    first = pinned(MIB), second = pinned(MIB);
    fact("distance between 1 MiB blocks", "%td", second - first);
    first = pinned(MIB + 1), second = pinned(MIB + 1);
    fact("distance between larger blocks", "%td", second - first);

    *first = NEW;
    int status;
    if (fork() == 0)
        _exit(*first);
    wait(&status);
    fact("a forked child reads a block", "%d", WIFEXITED(status) && WEXITSTATUS(status) == NEW);
}

void device_addresses(void)
{
    CUdeviceptr first, second;
    MUST(cuMemAlloc(&first, 4 * MIB));
    EFFECT("free device memory", cuMemFree(first), (void *)first);
    MUST(cuMemAlloc(&second, 4 * MIB));
    fact("device memory after device memory", "%s", sameness((void *)first, (void *)second));
    MUST(cuMemFree(second));
    fact("host memory after device memory", "%s", sameness((void *)first, pinned(4 * MIB)));
}

void misuse(void)
{
    char *block = pinned(4 * MIB), *plain = pageable(NULL, 2 * MIB, OLD);
    CUdeviceptr device = on_device(2 * MIB);
    fact("unregister unknown memory", "%d", cuMemHostUnregister(plain));
    fact("free unknown memory as host", "%d", cuMemFreeHost(plain));
    fact("register no bytes", "%d", cuMemHostRegister(plain, 0, 0));
    fact("register part of a page", "%d", cuMemHostRegister(plain, 100, 0));
    fact("register other bytes of that page", "%d", cuMemHostRegister(plain + 200, 100, 0));
    fact("register overlapping bytes", "%d", cuMemHostRegister(plain + 50, 100, 0));
    fact("unregister an inner address", "%d", cuMemHostUnregister(plain + 10));
    EFFECT("free registered memory as host", cuMemFreeHost(plain), plain);
    fact("free device memory as host", "%d", cuMemFreeHost((void *)device));
    fact("free an inner address", "%d", cuMemFreeHost(block + 4 * KIB));
    fact("register a pinned block", "%d", cuMemHostRegister(block, MIB, 0));
    EFFECT("unregister a pinned block", cuMemHostUnregister(block), block);
    EFFECT("free a pinned block as device", cuMemFree((CUdeviceptr)block), block);
    EFFECT("unregister", cuMemHostUnregister(plain), plain);
    fact("unregister twice", "%d", cuMemHostUnregister(plain));
    fact("free null as host", "%d", cuMemFreeHost(NULL));
    cuMemFreeHost(block);
    fact("free twice", "%d", cuMemFreeHost(block));
}

void write_combined(void)
{
    void *block;
    forget_calls();
    MUST(cuMemHostAlloc(&block, 4 * MIB, CU_MEMHOSTALLOC_WRITECOMBINED));
    fact("write-combined allocate", "%s", calls_on(block));
    fact("write-combined vmsplice", "%s", compare_page(hold_page(block), block));
    EFFECT("write-combined free", cuMemFreeHost(block), block);
}
