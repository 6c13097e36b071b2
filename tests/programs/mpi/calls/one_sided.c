/* Windows of every kind, every one-sided operation, and every call that ends one. */
#include "expect.h"

#define BYTES (COUNT * sizeof(int))
/* Where an operation on COUNT ints goes. */
#define AT_NEXT next, 0, COUNT, MPI_INT

static void announce_allocation(const char *call, void *address)
{
    printf("allocated %d %s %p %zu\n", rank, call, address, BYTES);
}

static void put_and_get(MPI_Win window)
{
    int *out = source(COUNT, rank);
    EITHER(MPI_Put, MPI_Rput, out, COUNT, MPI_INT, AT_NEXT, window);
    MPI_Win_flush(next, window);
    out = source(COUNT, 1);
    EITHER(MPI_Accumulate, MPI_Raccumulate, out, COUNT, MPI_INT, AT_NEXT, MPI_SUM, window);
    MPI_Win_flush(next, window);
    int *in = target(COUNT);
    EITHER(MPI_Get, MPI_Rget, in, COUNT, MPI_INT, AT_NEXT, window);
    MPI_Win_flush(next, window);
    NEED(all_equal(in, COUNT, rank + 1));

    CALL(MPI_Put, out, COUNT, MPI_INT, MPI_PROC_NULL, 0, COUNT, MPI_INT, window);
}

static void fetch(MPI_Win window)
{
    int *out = source(COUNT, 1), *in = target(COUNT);
    EITHER(MPI_Get_accumulate, MPI_Rget_accumulate, out, COUNT, MPI_INT, in, COUNT, MPI_INT,
           AT_NEXT, MPI_SUM, window);
    MPI_Win_flush(next, window);
    NEED(all_equal(in, COUNT, rank + 1));

    /* Without an operation, the origin is not read. */
    in = target(COUNT);
    EITHER(MPI_Get_accumulate, MPI_Rget_accumulate, out, COUNT, MPI_INT, in, COUNT, MPI_INT,
           AT_NEXT, MPI_NO_OP, window);
    MPI_Win_flush(next, window);
    in = target(1);
    CALL_UNSIZED(MPI_Fetch_and_op, out, in, MPI_INT, next, 0, MPI_NO_OP, window);

    out = source(1, 1), in = target(1);
    CALL_UNSIZED(MPI_Fetch_and_op, out, in, MPI_INT, next, 0, MPI_SUM, window);
    MPI_Win_flush(next, window);
    NEED(*in == rank + 2);

    int *expected = source(1, rank + 3);
    out = source(1, 0), in = target(1);
    CALL_UNSIZED(MPI_Compare_and_swap, out, expected, in, MPI_INT, next, 0, window);
    MPI_Win_flush(next, window);
    NEED(*in == rank + 3);
}

static void operations(void)
{
    MPI_Win window;
    int *exposed = target(COUNT);
    CALL(MPI_Win_create, exposed, BYTES, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    put_and_get(window);
    fetch(window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void other_windows(void)
{
    MPI_Win window;
    void *memory;
    CALL(MPI_Win_allocate_shared, BYTES, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
    announce_allocation(QUOTED_SIZED(MPI_Win_allocate_shared), memory);
    MPI_Win_free(&window);

    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    memory = target(COUNT);
    CALL_UNSIZED(MPI_Win_attach, window, memory, BYTES);
    MPI_Win_detach(window, memory);
    announce_completion(memory);
    MPI_Win_free(&window);
}

/* Makes a put, which must be over once `ending` has returned. */
#define PUT_ENDED_BY(ending)                                                                  \
    do {                                                                                      \
        int *out = source(COUNT, rank);                                                       \
        CALL(MPI_Put, out, COUNT, MPI_INT, AT_NEXT, window);                                  \
        NEED(ending == MPI_SUCCESS);                                                          \
        announce_completion(out);                                                             \
    } while (0)

static void synchronisation(void)
{
    MPI_Win window;
    MPI_Group all;
    void *memory;
    CALL(MPI_Win_allocate, BYTES, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
    announce_allocation(QUOTED_SIZED(MPI_Win_allocate), memory);

    MPI_Win_fence(0, window);
    PUT_ENDED_BY(MPI_Win_fence(MPI_MODE_NOSUCCEED, window));

    MPI_Win_get_group(window, &all);
    MPI_Win_post(all, 0, window);
    MPI_Win_start(all, 0, window);
    PUT_ENDED_BY(MPI_Win_complete(window));
    MPI_Win_wait(window);
    MPI_Group_free(&all);
    MPI_Barrier(WORLD);

    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    PUT_ENDED_BY(MPI_Win_flush(next, window));
    PUT_ENDED_BY(MPI_Win_flush_local(next, window));
    PUT_ENDED_BY(MPI_Win_unlock(next, window));

    MPI_Win_lock_all(0, window);
    PUT_ENDED_BY(MPI_Win_flush_all(window));
    PUT_ENDED_BY(MPI_Win_flush_local_all(window));
    PUT_ENDED_BY(MPI_Win_unlock_all(window));
    MPI_Win_free(&window);
}

void make_calls(void)
{
    operations();
    if (!nonblocking) {
        other_windows();
        synchronisation();
    }
}
