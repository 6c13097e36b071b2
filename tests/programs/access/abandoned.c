/* A pending buffer's memory goes to a new owner, who must be able to use it. All are faulty. */
#include "pending.h"

#define NOT_INLINED __attribute__((noinline))

static MPI_Request request;

/* The messages are short and land deep in the stack, below every frame of the wait. */
static NOT_INLINED void post_pages(void)
{
    char buffer[2 * PAGES];
    MPI_Irecv(buffer, BYTES(sizeof buffer), &request); /* mark: returned_pages transfer */
}

static NOT_INLINED void post_word(void)
{
    uint64_t words[2 * PAGES / 8];
    MPI_Irecv(words, BYTES(8), &request); /* mark: returned_word transfer */
}

static NOT_INLINED bool stack_is_spoiled(void)
{
    uint64_t frame[4 * PAGES / 8];
    void (*volatile fill)(void *, size_t, unsigned) = fill_pattern;
    fill(frame, sizeof frame, OLD);
    return differs(frame, sizeof frame, OLD);
}

static bool after_return(void (*post)(void))
{
    if (rank == 1)
        return send_late(8);
    post();
    bool is_wrong = stack_is_spoiled();
    meet_and_wait(&request);
    return is_wrong || stack_is_spoiled();
}

static bool returned_pages(void)
{
    return after_return(post_pages);
}

static bool returned_word(void)
{
    return after_return(post_word);
}

/* The block is too small for malloc to unmap it. The peer does not look at what it gets. */
static bool freed(void)
{
    enum { SIZE = PAGES / 2 };
    char *buffer = filled(SIZE, NEW);
    if (rank == 1)
        return MPI_Barrier(WORLD) || MPI_Recv(buffer, BYTES(SIZE), NO_STATUS);
    MPI_Isend(buffer, BYTES(SIZE), &request); /* mark: freed transfer */
    free(buffer);
    char *next_owner = filled(SIZE, OLD);
    meet_and_wait(&request);
    return differs(next_owner, SIZE, OLD);
}

MAIN(CASE(returned_pages), CASE(returned_word), CASE(freed))
