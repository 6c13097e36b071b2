/* Buffers that run past their heap block. */
#include "cases.h"

#include <malloc.h>

enum { ROW = 4096 };

static char *early;

/* Receives `size` bytes at `offset`, and tells whether the allocator's word after the block has
 * changed. It is put back, so that the program can go on. */
#define DAMAGES(block, receive)                                                                    \
    __extension__({                                                                                \
        volatile uint64_t *after = (volatile uint64_t *)((uintptr_t)(block) + usable(block));      \
        uint64_t before = *after;                                                                  \
        receive;                                                                                   \
        bool has_changed = *after != before;                                                       \
        *after = before;                                                                           \
        has_changed;                                                                               \
    })

/* Asking glibc would entitle the program to those bytes. */
static size_t usable(const char *block)
{
    return (*(volatile size_t *)((uintptr_t)block - 8) & ~(size_t)7) - 8;
}

/* A block for `size` bytes, or if faulty one that ends eight bytes too soon. */
static __attribute__((noinline)) char *block_for(int size)
{
    return malloc(faulty ? size - 8 : size); /* mark: large allocation */
}

/* The message is there before the receive, so the library allocates nothing while the heap is damaged. */
static bool is_sender(int size)
{
    if (rank == 1)
        send_pattern(size, 1, 0);
    else
        MPI_Probe(1, 0, WORLD, NO_STATUS);
    return rank == 1;
}

static bool tiny(void)
{
    char *it = block_for(32);
    return !is_sender(32) &&
           DAMAGES(it, MPI_Recv(it, 32, MPI_BYTE, 1, 0, WORLD, NO_STATUS)); /* mark: tiny use */
}

static bool from_inside(void)
{
    char *it = block_for(ROW), *end = it + ROW - SMALL;
    return !is_sender(SMALL) &&
           DAMAGES(it, MPI_Recv(end, SMALL, MPI_BYTE, 1, 0, WORLD, NO_STATUS)); /* mark: from_inside use */
}

static bool before_init(void)
{
    char *end = early + LARGE - SMALL - (faulty ? 0 : 8);
    return !is_sender(SMALL) &&
           DAMAGES(early, MPI_Recv(end, SMALL, MPI_BYTE, 1, 0, WORLD, NO_STATUS)); /* mark: before_init use */
}

static bool large(void)
{
    if (rank == 1)
        return arrives_wrong(LARGE, 1, 0);
    char *it = block_for(LARGE);
    fill_pattern(it, faulty ? LARGE - 8 : LARGE, 1);
    MPI_Send(it, LARGE, MPI_BYTE, 1, 0, WORLD); /* mark: large use */
    return false;
}

static bool column(void)
{
    MPI_Datatype type;
    MPI_Type_vector(8, 8, 64, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    char *it = calloc(faulty ? 7 : 8, 64);
    if (rank == 0)
        MPI_Send(it + 32, 1, type, 1, 0, WORLD); /* mark: column use */
    else
        arrives_wrong(64, 0, 0);
    MPI_Type_free(&type);
    return false;
}

static bool short_message(void)
{
    char *it = block_for(32);
    return !is_sender(8) &&
           DAMAGES(it, MPI_Recv(it, 32, MPI_BYTE, 1, 0, WORLD, NO_STATUS)); /* mark: short_message use */
}

static bool short_column(void)
{
    MPI_Datatype type;
    MPI_Type_vector(8, 8, 64, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    char *it = calloc(faulty ? 7 : 8, 64);
    if (!is_sender(7 * 8))
        MPI_Recv(it + 32, 1, type, 1, 0, WORLD, NO_STATUS); /* mark: short_column use */
    MPI_Type_free(&type);
    return false;
}

__attribute__((constructor)) static void allocate_early(void)
{
    mallopt(M_MMAP_THRESHOLD, 16 * LARGE);
    early = malloc(LARGE - 8);
}

MAIN(CASE(tiny), CASE(from_inside), CASE(before_init), CASE(large), CASE(column),
     CASE(short_message), CASE(short_column))
