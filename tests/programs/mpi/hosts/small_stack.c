/* Makes hooked calls on a fiber, and prints for each how much of the fiber's stack it has used. */
#define _GNU_SOURCE
#include "../pages.h"

#include <cuda_runtime.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK = 256 << 10, PAINT = 0xa5, LENGTH = 1 << 20 };

static char *volatile block;
static char target[LENGTH];
static void *pinned, *device;
static MPI_Request request;

static void allocate(void) { block = calloc(LENGTH, 1); }
static void begin(void) { MPI_Isend(block, LENGTH, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request); }
static void receive(void) { MPI_Recv(target, LENGTH, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE); }
static void complete(void) { MPI_Wait(&request, MPI_STATUS_IGNORE); }
static void reduce(void) { MPI_Allreduce(block, target, 8, MPI_INT, MPI_SUM, MPI_COMM_SELF); }
static void reallocate(void) { block = realloc(block, 2 * LENGTH); }
static void release(void) { free(block); }
static void map(void) { block = map_at(address_for_case(0), LENGTH); }
static void discard(void) { madvise(block, LENGTH, MADV_DONTNEED); }
static void discard_raw(void) { syscall(SYS_madvise, block, LENGTH, MADV_DONTNEED); }
static void remap(void) { mremap(block, LENGTH, 2 * LENGTH, 0); }
static void unmap(void) { munmap(block, 2 * LENGTH); }
static void pin(void) { cudaHostAlloc(&pinned, LENGTH, 0); }
static void copy(void) { cudaMemcpyAsync(device, pinned, LENGTH, cudaMemcpyHostToDevice, 0); }
static void synchronize(void) { cudaStreamSynchronize(0); }
static void unpin(void) { cudaFreeHost(pinned); }

static size_t stack_used_by(void (*call)(void))
{
    static unsigned char stack[STACK];
    static ucontext_t scheduler, fiber;
    memset(stack, PAINT, STACK);
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK}, fiber.uc_link = &scheduler;
    makecontext(&fiber, call, 0);
    swapcontext(&scheduler, &fiber);
    size_t unused = 0;
    while (stack[unused] == PAINT)
        unused++;
    return STACK - unused;
}

#define MEASURE(call) printf(#call " %zu\n", stack_used_by(call))

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    cudaMalloc(&device, LENGTH);
    MEASURE(allocate), MEASURE(begin), MEASURE(receive), MEASURE(complete), MEASURE(reduce);
    MEASURE(reallocate), MEASURE(release);
    MEASURE(map), MEASURE(discard), MEASURE(discard_raw), MEASURE(remap), MEASURE(unmap);
    MEASURE(pin), MEASURE(copy), MEASURE(synchronize), MEASURE(unpin);
    MPI_Finalize();
    return 0;
}
