/* Stack pages that once held a pending buffer must still be executable. */
#include "pending.h"

static __attribute__((noinline)) bool receive_on_the_stack(void)
{
    uint64_t buffer[4 * PAGES / 8];
    MPI_Request request;
    MPI_Irecv(buffer, BYTES(sizeof buffer), &request);
    answer_and_wait(sizeof buffer, &request);
    return differs(buffer, sizeof buffer, NEW);
}

/* Taking the address of a nested function puts code in the frame. */
static __attribute__((noinline)) int call_through_the_stack(int base)
{
    int add(int number)
    {
        return base + number;
    }
    int (*volatile function)(int) = add;
    return function(2);
}

static __attribute__((noinline)) int call_where_the_buffer_was(void)
{
    volatile char padding[2 * PAGES];
    padding[0] = 40;
    return call_through_the_stack(padding[0]) + padding[0];
}

static bool nested_function(void)
{
    return receive_on_the_stack() || call_where_the_buffer_was() != 82;
}

MAIN(CASE(nested_function))
