/* Correct programs whose pending buffers on rank 0 can be watched to a known degree. */
#include "pending.h"

static bool receive_at(char *buffer, int size)
{
    MPI_Request request;
    if (rank == 1)
        return send_late(size);
    MPI_Irecv(buffer, BYTES(size), &request);
    meet_and_wait(&request);
    return differs(buffer, size, NEW);
}

/* The same transfer three times over counts three times. */
static bool whole_pages(void)
{
    char *buffer = new_pages(OLD);
    return receive_at(buffer, PAGES) + receive_at(buffer, PAGES) + receive_at(buffer, PAGES);
}

/* Four watchpoints cannot cover what lies outside the whole pages. */
static bool wide_edges(void)
{
    return receive_at(new_pages(OLD) + 1024, PAGES - 2048);
}

static bool sent_pages(void)
{
    MPI_Request request;
    if (rank == 1)
        return arrives_late_and_wrong(PAGES, NEW);
    MPI_Isend(new_pages(NEW), BYTES(PAGES), &request);
    meet_and_wait(&request);
    return false;
}

/* Two more than there are watchpoints. */
static bool six_words(void)
{
    uint64_t words[6][2];
    MPI_Request requests[6];
    bool is_wrong = false;
    for (int i = 0; i < 6; i++)
        MPI_Irecv(words[i], BYTES(8), &requests[i]);
    for (int i = 0; i < 6; i++)
        send_pattern(8, NEW, 0);
    wait_for_all(6, requests);
    for (int i = 0; i < 6; i++)
        is_wrong |= differs(words[i], 8, NEW);
    return is_wrong;
}

static bool in_a_window(void)
{
    char *exposed = new_pages(rank == 0 ? NEW : OLD);
    MPI_Win window;
    MPI_Win_create(exposed, PAGES, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    if (rank == 0)
        MPI_Put(exposed, PAGES, MPI_BYTE, peer, 0, PAGES, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    return differs(exposed, PAGES, NEW);
}

static bool blocking(void)
{
    return rank == 0 ? send_late(PAGES) : arrives_late_and_wrong(PAGES, NEW);
}

MAIN(CASE(whole_pages), CASE(wide_edges), CASE(sent_pages), CASE(six_words), CASE(in_a_window),
     CASE(blocking))
