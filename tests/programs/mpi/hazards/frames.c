/* Buffers on the stack of a function that returns while a transfer has them. */
#include "cases.h"

#define NOINLINE __attribute__((noinline))

/* The next functions to use that part of the stack. */
static NOINLINE void scribble(void)
{
    char locals[2 * LARGE];
    memset(locals, 0, sizeof locals);
    __asm__ volatile("" : : "r"(locals) : "memory");
}

/* Keeps the frames that it calls clear of those of its caller's MPI calls. */
static NOINLINE void far_below(void (*post)(MPI_Request *), MPI_Request *request)
{
    char distance[LARGE / 4];
    __asm__ volatile("" : : "r"(distance) : "memory");
    post(request);
    __asm__ volatile("" : : "r"(distance) : "memory");
}

static NOINLINE void post_array(MPI_Request *request)
{
    uint64_t row[LARGE / sizeof(uint64_t)];
    fill_pattern(row, LARGE, 1);
    MPI_Isend(row, LARGE, MPI_BYTE, 1, 0, WORLD, request); /* mark: array transfer */
    complete_unless_faulty(request);
}

static bool array(void)
{
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    post_array(&request);
    scribble();
    complete_if_faulty(&request);
    return false;
}

static NOINLINE void post_scalar(MPI_Request *request)
{
    int value = 0;
    MPI_Irecv(&value, 1, MPI_INT, 1, 0, WORLD, request); /* mark: scalar transfer */
    complete_unless_faulty(request);
}

/* Waits from further down than the dead frame was, and has the message land in its own locals. */
static NOINLINE bool wait_from_deeper(MPI_Request *request)
{
    uint64_t locals[LARGE / sizeof(uint64_t)];
    fill_pattern(locals, LARGE, 2);
    __asm__ volatile("" : : "r"(locals) : "memory");
    complete_if_faulty(request);
    return differs(locals, LARGE, 2);
}

static bool scalar(void)
{
    if (rank == 1) {
        MPI_Barrier(WORLD);
        MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
        return false;
    }
    MPI_Request request;
    far_below(post_scalar, &request);
    return wait_from_deeper(&request);
}

/* Both calls have frames of the same size, at the same place. */
static NOINLINE void post_or_wait(bool posts, MPI_Request *request)
{
    uint64_t row[LARGE / sizeof(uint64_t)];
    fill_pattern(row, LARGE, posts ? 1 : 2);
    __asm__ volatile("" : : "r"(row) : "memory");
    if (posts)
        MPI_Isend(row, LARGE, MPI_BYTE, 1, 0, WORLD, request); /* mark: same_depth transfer */
    if (posts != faulty)
        meet_and_wait(request);
}

static bool same_depth(void)
{
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    post_or_wait(true, &request);
    if (faulty)
        post_or_wait(false, &request);
    return false;
}

static bool variable_length(void)
{
    static volatile int size = LARGE;
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    {
        char row[size];
        fill_pattern(row, LARGE, 1);
        MPI_Isend(row, LARGE, MPI_BYTE, 1, 0, WORLD, &request); /* mark: variable_length transfer */
        complete_unless_faulty(&request);
    }
    scribble();
    complete_if_faulty(&request);
    return false;
}

static NOINLINE void put_local(MPI_Win window)
{
    int value = 7;
    MPI_Put(&value, 1, MPI_INT, peer, 0, 1, MPI_INT, window); /* mark: origin transfer */
    if (!faulty)
        MPI_Win_fence(0, window);
}

static bool origin(void)
{
    static int exposed;
    MPI_Win window;
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    put_local(window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    return false;
}

MAIN(CASE(array), CASE(scalar), CASE(same_depth), CASE(variable_length), CASE(origin))
