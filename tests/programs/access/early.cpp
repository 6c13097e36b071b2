/* Vectors are used before the wait. */
#include "pending.h"

#include <vector>

static bool load()
{
    if (rank == 1)
        return send_late(2 * PAGES);
    std::vector<uint64_t> halo(2 * PAGES / 8);
    const size_t middle = halo.size() / 2;
    MPI_Request request;
    MPI_Irecv(halo.data(), BYTES(2 * PAGES), &request); /* mark: load transfer */
    complete_unless_faulty(&request);
    volatile uint64_t seen = halo[middle]; /* mark: load access */
    complete_if_faulty(&request);
    return seen != pattern_word(NEW, middle);
}

struct Outbox {
    std::vector<uint64_t> words = std::vector<uint64_t>(2 * PAGES / 8);
    MPI_Request request;

    void post()
    {
        fill_pattern(words.data(), 2 * PAGES, NEW);
        MPI_Isend(words.data(), BYTES(2 * PAGES), &request); /* mark: store transfer */
    }

    void amend()
    {
        words[words.size() / 2] = 0; /* mark: store access */
    }
};

static bool store()
{
    if (rank == 1)
        return arrives_late_and_wrong(2 * PAGES, NEW);
    Outbox outbox;
    outbox.post();
    complete_unless_faulty(&outbox.request);
    outbox.amend();
    complete_if_faulty(&outbox.request);
    return false;
}

MAIN(CASE(load), CASE(store))
