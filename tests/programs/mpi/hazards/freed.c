/* Buffers that are freed while a transfer has them. */
#define _GNU_SOURCE
#include "../need.h"
#include "cases.h"

#include <malloc.h>
#include <sys/mman.h>

#define MAPPED (64 << 20) /* glibc never takes a block this large from the heap */

/* The next owner of a freed block. */
static void reuse(size_t size)
{
    char *volatile block = malloc(size);
    fill_pattern(block, size < LARGE ? size : LARGE, 2);
}

/* Small sends are copied at once, so only the large ones show damage. */
static bool every_size(void)
{
    bool wrong = false;
    for (size_t size = 8; size <= MAPPED; size *= 2) {
        int bytes = size < LARGE ? size : LARGE;
        if (rank == 1) {
            wrong |= arrives_late_and_wrong(bytes, 1);
            continue;
        }
        MPI_Request request;
        char *block = malloc(size);
        fill_pattern(block, bytes, 1);
        MPI_Isend(block, bytes, MPI_BYTE, 1, 0, WORLD, &request); /* mark: every_size transfer */
        complete_unless_faulty(&request);
        free(block); /* mark: every_size release */
        reuse(size);
        complete_if_faulty(&request);
    }
    return wrong;
}

static bool tiny_receive(void)
{
    if (rank == 1) {
        MPI_Barrier(WORLD);
        send_pattern(8, 1, 0);
        return false;
    }
    MPI_Request request;
    char *block = malloc(8);
    MPI_Irecv(block, 8, MPI_BYTE, 1, 0, WORLD, &request); /* mark: tiny_receive transfer */
    complete_unless_faulty(&request);
    free(block); /* mark: tiny_receive release */
    char *volatile next_owner = filled(8, 2);
    complete_if_faulty(&request);
    return differs(next_owner, 8, 2);
}

static bool inside_block(void)
{
    struct cell {
        char before[400];
        uint64_t halo[2];
        char after[400];
    };
    if (rank == 1) {
        MPI_Barrier(WORLD);
        send_pattern(16, 1, 0);
        return false;
    }
    MPI_Request request;
    struct cell *cell = malloc(sizeof *cell);
    MPI_Irecv(cell->halo, 16, MPI_BYTE, 1, 0, WORLD, &request); /* mark: inside_block transfer */
    complete_unless_faulty(&request);
    free(cell); /* mark: inside_block release */
    char *volatile next_owner = filled(sizeof *cell, 2);
    complete_if_faulty(&request);
    return differs(next_owner, sizeof *cell, 2);
}

/* The buffer begins in static memory, and only its second part lies in the block. */
static bool second_part(void)
{
    static uint64_t head;
    if (rank == 1) {
        MPI_Barrier(WORLD);
        send_pattern(16, 1, 0);
        return false;
    }
    MPI_Request request;
    MPI_Datatype both;
    char *block = malloc(8);
    MPI_Type_create_hindexed_block(2, 8, (MPI_Aint[]){(MPI_Aint)&head, (MPI_Aint)block}, MPI_BYTE, &both);
    MPI_Type_commit(&both);
    MPI_Irecv(MPI_BOTTOM, 1, both, 1, 0, WORLD, &request); /* mark: second_part transfer */
    complete_unless_faulty(&request);
    free(block); /* mark: second_part release */
    char *volatile next_owner = filled(8, 2);
    complete_if_faulty(&request);
    return differs(next_owner, 8, 2);
}

static bool grown(void)
{
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    char *block = filled(LARGE, 1);
    MPI_Isend(block, LARGE, MPI_BYTE, 1, 0, WORLD, &request); /* mark: grown transfer */
    complete_unless_faulty(&request);
    mallopt(M_PERTURB, 1); /* stands for the old block's next owner */
    block = realloc(block, MAPPED); /* mark: grown release */
    mallopt(M_PERTURB, 0);
    complete_if_faulty(&request);
    free(block);
    return false;
}

static bool shrunk(void)
{
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    char *block = filled(LARGE, 1);
    MPI_Isend(block, LARGE, MPI_BYTE, 1, 0, WORLD, &request); /* mark: shrunk transfer */
    complete_unless_faulty(&request);
    block = realloc(block, SMALL); /* mark: shrunk release */
    complete_if_faulty(&request);
    free(block);
    return false;
}

static bool unmapped(void)
{
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    char *pages = mmap(NULL, LARGE, access, flags, -1, 0);
    fill_pattern(pages, LARGE, 1);
    MPI_Isend(pages, LARGE, MPI_BYTE, 1, 0, WORLD, &request); /* mark: unmapped transfer */
    complete_unless_faulty(&request);
    munmap(pages, LARGE); /* mark: unmapped release */
    NEED(mmap(pages, LARGE, access, flags, -1, 0) == pages);
    complete_if_faulty(&request);
    return false;
}

static bool window_memory(void)
{
    MPI_Win window;
    char *block = malloc(SMALL);
    MPI_Win_create(block, 8, 1, MPI_INFO_NULL, WORLD, &window); /* mark: window_memory transfer */
    if (!faulty)
        MPI_Win_free(&window);
    free(block); /* mark: window_memory release */
    if (faulty)
        MPI_Win_free(&window);
    return false;
}

/* Freed blocks stay mapped, so that a send from one reads wrong data instead of crashing. */
__attribute__((constructor)) static void keep_the_heap(void)
{
    mallopt(M_MMAP_THRESHOLD, MAPPED / 2);
    mallopt(M_TRIM_THRESHOLD, 4 * MAPPED);
}

MAIN(CASE(grown), CASE(shrunk), CASE(every_size), CASE(tiny_receive), CASE(inside_block),
     CASE(second_part), CASE(unmapped), CASE(window_memory))
