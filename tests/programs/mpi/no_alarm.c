/* Sequences that come close to using a stale registration, yet deliver the right data.
 *
 *   mpirun -n 2 ./no_alarm CASE...
 *
 * Rank 0 plays each case, and rank 1 is its peer with one permanent buffer. Rank 0 prints
 * "CASE ok" or "CASE CORRUPT". Pages are released by raw system call, so no cache hears of it.
 */
#define _GNU_SOURCE
#include "pages.h"
#include "pattern.h"

#include <cuda_runtime.h>

#define SMALL 64 /* every stack copies such a message */
#define WORLD MPI_COMM_WORLD

static int rank;
static unsigned pattern;
static long wrong_words;
static uint64_t permanent[2 * MIB / sizeof(uint64_t)];

/* In these two, `buffer` is rank 0's. */

static void send_from(void *buffer, size_t size)
{
    pattern++;
    if (rank == 0) {
        fill_pattern(buffer, size, pattern);
        MPI_Send(buffer, size, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Recv(permanent, size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        wrong_words += count_wrong_words(permanent, size, pattern);
    }
}

static void receive_into(void *buffer, size_t capacity, size_t size)
{
    pattern++;
    if (rank == 0) {
        memset(buffer, 0, capacity);
        MPI_Recv(buffer, capacity, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        wrong_words += count_wrong_words(buffer, size, pattern);
    } else {
        fill_pattern(permanent, size, pattern);
        MPI_Send(permanent, size, MPI_BYTE, 0, 0, WORLD);
    }
}

static void replace_pages(char *buffer, size_t old_size, size_t new_size)
{
    if (rank == 0) {
        raw_unmap(buffer, old_size);
        map_at(buffer, new_size);
    }
}

static void small_message(char *buffer)
{
    send_from(map_at(buffer, MIB), MIB);
    replace_pages(buffer, MIB, MIB);
    send_from(buffer, SMALL);
}

static void large_receive_of_small_message(char *buffer)
{
    receive_into(map_at(buffer, MIB), MIB, MIB);
    replace_pages(buffer, MIB, MIB);
    receive_into(buffer, MIB, SMALL);
}

static void outgrown_registration(char *buffer)
{
    send_from(map_at(buffer, MIB), MIB);
    replace_pages(buffer, MIB, 2 * MIB);
    send_from(buffer, 2 * MIB);
}

/* A pending send from the lower half keeps the old registration in use, while the upper half
 * is replaced by a larger buffer, which needs a fresh one. */
static void fresh_beside_old(char *buffer)
{
    const int pending_tag = 1;
    MPI_Request pending = MPI_REQUEST_NULL;
    send_from(map_at(buffer, 2 * MIB), 2 * MIB);
    unsigned pending_pattern = pattern;
    if (rank == 0)
        MPI_Isend(buffer, MIB, MPI_BYTE, 1, pending_tag, WORLD, &pending);

    replace_pages(buffer + MIB, MIB, 2 * MIB);
    send_from(buffer + MIB, 2 * MIB);

    if (rank == 1) {
        MPI_Recv(permanent, MIB, MPI_BYTE, 0, pending_tag, WORLD, MPI_STATUS_IGNORE);
        wrong_words += count_wrong_words(permanent, MIB, pending_pattern);
    }
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
}

/* Small pinned blocks share their pages' mapping, so this free releases nothing. */
static void live_neighbour(char *unused)
{
    const size_t size = MIB / 2;
    void *neighbour, *block, *again;
    (void)unused;
    NEED(cudaHostAlloc(&neighbour, size, cudaHostAllocDefault) == cudaSuccess);
    NEED(cudaHostAlloc(&block, size, cudaHostAllocDefault) == cudaSuccess);
    send_from(block, size);
    NEED(cudaFreeHost(block) == cudaSuccess);
    NEED(cudaHostAlloc(&again, size, cudaHostAllocDefault) == cudaSuccess);
    NEED(again == block);
    send_from(again, size);
}

/* Watching the registered part with userfaultfd would split the mapping and fail the mremap. */
static void mremap_partly_registered(char *buffer)
{
    map_at(buffer, 3 * MIB);
    send_from(buffer + MIB, MIB);
    /* The verbs library's fork protection splits the mapping too, so undo that. */
    NEED(madvise(buffer, 3 * MIB, MADV_DOFORK) == 0);
    NEED(mremap(buffer, 3 * MIB, 6 * MIB, 0) == buffer);
    send_from(buffer + MIB, MIB);
}

/* The registration survives the free, and so do its pages. */
static void kept_heap_pages(char *unused)
{
    const size_t size = MIB / 16;
    (void)unused;
    char *block = malloc(size), *volatile fence = malloc(size);
    send_from(block, size);
    free(block);
    send_from(malloc(size), size);
    free(fence);
}

static void trimmed_unused_part(char *buffer)
{
    send_from(map_at(buffer, 2 * MIB), 2 * MIB);
    replace_pages(buffer + MIB, MIB, MIB);
    send_from(buffer, MIB);
}

static const struct {
    const char *name;
    void (*play)(char *free_address);
} cases[] = {
    {"small-message", small_message},
    {"large-receive-of-small-message", large_receive_of_small_message},
    {"outgrown-registration", outgrown_registration},
    {"fresh-beside-old", fresh_beside_old},
    {"live-neighbour", live_neighbour},
    {"mremap-partly-registered", mremap_partly_registered},
    {"kept-heap-pages", kept_heap_pages},
    {"trimmed-unused-part", trimmed_unused_part},
};

static void play(const char *name, int number)
{
    size_t i = 0;
    while (strcmp(cases[i].name, name) != 0)
        NEED(++i < sizeof cases / sizeof *cases);
    wrong_words = 0;
    cases[i].play(address_for_case(number));

    long total;
    MPI_Allreduce(&wrong_words, &total, 1, MPI_LONG, MPI_SUM, WORLD);
    if (rank == 0)
        printf("%s %s\n", name, total ? "CORRUPT" : "ok");
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    NEED(ranks == 2);
    for (int number = 1; number < argc; number++)
        play(argv[number], number);
    MPI_Finalize();
    return 0;
}
