/* Correct one-sided programs, which use an origin buffer as soon as they may. */
#include "pending.h"

#define TO_PEER(size, at) size, MPI_BYTE, peer, at, size, MPI_BYTE, window

static MPI_Win window;
static char *exposed;

/* Its first half holds NEW, and its second OLD. */
static void open_window(void)
{
    exposed = aligned_alloc(getpagesize(), 2 * PAGES);
    fill_pattern(exposed, PAGES, NEW);
    fill_pattern(exposed + PAGES, PAGES, OLD);
    MPI_Win_create(exposed, 2 * PAGES, 1, MPI_INFO_NULL, WORLD, &window);
}

static bool close_window(unsigned second_half)
{
    MPI_Win_free(&window);
    bool is_wrong = differs(exposed + PAGES, PAGES, second_half);
    recycle(exposed);
    return is_wrong;
}

static bool put_from_the_window(void)
{
    open_window();
    MPI_Win_fence(0, window);
    MPI_Put(exposed, TO_PEER(PAGES, PAGES));
    MPI_Win_fence(0, window);
    return close_window(NEW);
}

static bool get_into_the_window(void)
{
    open_window();
    MPI_Win_fence(0, window);
    MPI_Get(exposed + PAGES, TO_PEER(PAGES, 0));
    MPI_Win_fence(0, window);
    return close_window(NEW);
}

static bool flushes(void)
{
    char *buffer = new_pages(OLD);
    open_window();
    MPI_Win_lock_all(0, window);
    MPI_Get(buffer, TO_PEER(PAGES, 0));
    MPI_Win_flush(peer, window);
    bool is_wrong = differs(buffer, PAGES, NEW);
    MPI_Put(buffer, TO_PEER(PAGES, PAGES));
    MPI_Win_flush_local(peer, window);
    fill_pattern(buffer, PAGES, OLD);
    MPI_Get(buffer, TO_PEER(8, 0));
    MPI_Win_flush_local_all(window);
    is_wrong |= differs(buffer, 8, NEW);
    MPI_Get(buffer, TO_PEER(PAGES, 0));
    MPI_Win_unlock_all(window);
    is_wrong |= differs(buffer, PAGES, NEW);
    return close_window(NEW) || is_wrong;
}

static bool with_requests(void)
{
    char *buffer = new_pages(OLD);
    MPI_Request request;
    open_window();
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, window);
    MPI_Rget(buffer, TO_PEER(PAGES, 0), &request);
    MPI_Wait(&request, NO_STATUS);
    bool is_wrong = differs(buffer, PAGES, NEW);
    MPI_Rput(buffer, TO_PEER(PAGES, PAGES), &request);
    MPI_Wait(&request, NO_STATUS);
    fill_pattern(buffer, PAGES, OLD);
    /* A flush ends the transfer too, and the later wait must not deliver again. */
    MPI_Rget(buffer, TO_PEER(PAGES, 0), &request);
    MPI_Win_flush(peer, window);
    is_wrong |= differs(buffer, PAGES, NEW);
    fill_pattern(buffer, PAGES, OLD);
    MPI_Wait(&request, NO_STATUS);
    MPI_Win_unlock(peer, window);
    return close_window(NEW) || is_wrong || differs(buffer, PAGES, OLD);
}

static bool atomics(void)
{
    uint64_t one = 1, first = 0, second = 0, expected = pattern_word(NEW, 0) + 1;
    open_window();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window);
    MPI_Fetch_and_op(&one, &first, MPI_UINT64_T, peer, 0, MPI_SUM, window);
    MPI_Win_flush(peer, window);
    bool is_wrong = first != expected - 1;
    MPI_Get_accumulate(NULL, 0, MPI_UINT64_T, &second, 1, MPI_UINT64_T, peer, 0, 1, MPI_UINT64_T,
                       MPI_NO_OP, window);
    MPI_Win_unlock(peer, window);
    return close_window(OLD) || is_wrong || second != expected;
}

static bool post_and_start(void)
{
    char *buffer = new_pages(OLD);
    MPI_Group world, other;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &peer, &other);
    open_window();
    MPI_Win_post(other, 0, window);
    MPI_Win_start(other, 0, window);
    MPI_Get(buffer, TO_PEER(PAGES, 0));
    MPI_Win_complete(window);
    bool is_wrong = differs(buffer, PAGES, NEW);
    MPI_Win_wait(window);
    return close_window(OLD) || is_wrong;
}

MAIN(CASE(put_from_the_window), CASE(get_into_the_window), CASE(flushes), CASE(with_requests),
     CASE(atomics), CASE(post_and_start))
