/* Pending buffers on stacks that are alive, in the ways that look most like a dead frame. */
#define THREAD_LEVEL MPI_THREAD_SERIALIZED
#include "cases.h"

#include <alloca.h>
#include <pthread.h>
#include <ucontext.h>

#define NOINLINE __attribute__((noinline))
#define FIBER_STACK (256 << 10)

static MPI_Request pending;
static bool was_wrong;

/* Its call is a jump, if the compiler optimises. */
static NOINLINE int post(void *buffer, int size)
{
    return MPI_Irecv(buffer, size, MPI_BYTE, peer, 0, WORLD, &pending);
}

static NOINLINE void deliver(int size)
{
    MPI_Barrier(WORLD);
    send_pattern(size, 1, 0);
    MPI_Wait(&pending, NO_STATUS);
}

static NOINLINE void deliver_from_depth(int depth)
{
    volatile int left = depth;
    if (depth == 0)
        deliver(SMALL);
    else
        deliver_from_depth(depth - 1);
    left = left - 1;
}

static bool callers_buffer(void)
{
    uint64_t row[SMALL / 8];
    post(row, SMALL);
    deliver_from_depth(100);
    return differs(row, SMALL, 1);
}

static bool grown_frame(void)
{
    bool wrong = false;
    for (int size = SMALL; size < 4096; size *= 2) {
        char *row = alloca(size);
        post(row, size);
        char *volatile more = alloca(size);
        more[0] = 0;
        deliver(size);
        wrong |= differs(row, size, 1);
    }
    return wrong;
}

static NOINLINE bool inner_share(int size, void *outer)
{
    char row[size];
    post(row, SMALL);
    __asm__ volatile("" : : "r"(outer) : "memory");
    deliver(SMALL);
    return differs(row, SMALL, 1);
}

static NOINLINE bool outer_share(int size)
{
    char unused[size];
    return inner_share(4096 - size, unused);
}

/* The stack pointer is the same each time, and old return addresses stay in the unused bytes. */
static bool shared_room(void)
{
    bool wrong = false;
    for (volatile int size = 3072; size > 0; size -= 512)
        wrong |= outer_share(size);
    for (volatile int size = 512; size < 4096; size += 512)
        wrong |= outer_share(size);
    return wrong;
}

static NOINLINE bool aligned_share(int size)
{
    _Alignas(256) char row[SMALL];
    char *volatile more = alloca(size);
    post(row, SMALL);
    more[0] = 0;
    deliver(SMALL);
    return differs(row, SMALL, 1);
}

static bool realigned(void)
{
    return aligned_share(rank + 100);
}

static ucontext_t scheduler, fiber;

static void on_fiber(void)
{
    uint64_t row[SMALL / 8];
    post(row, SMALL);
    swapcontext(&fiber, &scheduler);
    was_wrong = differs(row, SMALL, 1);
}

static bool with_fiber_on(char *stack)
{
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = FIBER_STACK};
    fiber.uc_link = &scheduler;
    makecontext(&fiber, on_fiber, 0);
    swapcontext(&scheduler, &fiber);
    deliver(SMALL);
    swapcontext(&scheduler, &fiber);
    return was_wrong;
}

static bool fiber_in_heap(void)
{
    char *stack = malloc(FIBER_STACK);
    bool wrong = with_fiber_on(stack);
    free(stack);
    return wrong;
}

static bool fiber_in_frame(void)
{
    char stack[FIBER_STACK];
    return with_fiber_on(stack);
}

static void *post_for_another(void *row)
{
    post(row, SMALL);
    return NULL;
}

static void *deliver_for_another(void *unused)
{
    deliver(SMALL);
    return unused;
}

static void in_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, run, argument);
    pthread_join(thread, NULL);
}

static void *with_helpers(void *unused)
{
    uint64_t rows[2][SMALL / 8];
    post(rows[0], SMALL);
    in_thread(deliver_for_another, NULL);
    in_thread(post_for_another, rows[1]);
    deliver(SMALL);
    was_wrong |= differs(rows[0], SMALL, 1) || differs(rows[1], SMALL, 1);
    return unused;
}

static bool other_threads(void)
{
    with_helpers(NULL);
    in_thread(with_helpers, NULL);
    return was_wrong;
}

MAIN(CASE(callers_buffer), CASE(grown_frame), CASE(shared_room), CASE(realigned),
     CASE(fiber_in_heap), CASE(fiber_in_frame), CASE(other_threads))
