/* Small blocks that are freed while a transfer has them, though it begins elsewhere or is far from all others. */
#include "../need.h"
#include "cases.h"

#include <pthread.h>

enum { ROWS = 16, ROW = 200, HEADER = 8, MIDDLING = 16 << 10 };

static char *rows[ROWS];

/* Once the heap's holes are used up, the rows lie at a fixed stride, like those of one array. */
static MPI_Datatype rows_after(char *header, int header_bytes)
{
    MPI_Aint places[1 + ROWS] = {(MPI_Aint)header};
    int lengths[1 + ROWS] = {header_bytes}, evenly_spaced = 0;
    for (char *before = NULL; evenly_spaced < ROWS; before = rows[evenly_spaced++]) {
        char *row = malloc(ROW);
        if (row <= before || row - before > ROW + 16)
            evenly_spaced = 0;
        rows[evenly_spaced] = row;
    }
    for (int row = 0; row < ROWS; row++)
        places[1 + row] = (MPI_Aint)rows[row], lengths[1 + row] = ROW;
    MPI_Datatype all;
    MPI_Type_create_hindexed(1 + ROWS, lengths, places, MPI_BYTE, &all);
    MPI_Type_commit(&all);
    return all;
}

static bool sends_late(int bytes)
{
    MPI_Barrier(WORLD);
    send_pattern(bytes, 1, 0);
    return false;
}

static bool harms_next_owner(MPI_Request *request, size_t bytes)
{
    char *volatile next_owner = filled(bytes, 2);
    complete_if_faulty(request);
    return differs(next_owner, bytes, 2);
}

static bool last_row(void)
{
    if (rank == 1)
        return sends_late(ROWS * ROW);
    MPI_Request request;
    MPI_Irecv(MPI_BOTTOM, 1, rows_after(NULL, 0), 1, 0, WORLD, &request); /* mark: last_row transfer */
    complete_unless_faulty(&request);
    free(rows[ROWS - 1]); /* mark: last_row release */
    return harms_next_owner(&request, ROW);
}

static bool after_header(void)
{
    static char header[HEADER];
    if (rank == 1)
        return sends_late(HEADER + ROWS * ROW);
    MPI_Request request;
    MPI_Irecv(MPI_BOTTOM, 1, rows_after(header, HEADER), 1, 0, WORLD, &request); /* mark: after_header transfer */
    complete_unless_faulty(&request);
    free(rows[ROWS / 2]); /* mark: after_header release */
    return harms_next_owner(&request, ROW);
}

static void *allocate(void *pattern)
{
    return filled(MIDDLING, *(unsigned *)pattern);
}

/* Each new thread gets the arena that the last one had. */
static char *from_a_thread(unsigned pattern)
{
    pthread_t thread;
    void *block;
    NEED(!pthread_create(&thread, NULL, allocate, &pattern) && !pthread_join(thread, &block));
    return block;
}

static bool other_arena(void)
{
    if (rank == 1)
        return sends_late(MIDDLING);
    MPI_Request request;
    char *block = from_a_thread(3);
    MPI_Irecv(block, MIDDLING, MPI_BYTE, 1, 0, WORLD, &request); /* mark: other_arena transfer */
    complete_unless_faulty(&request);
    free(block); /* mark: other_arena release */
    char *next_owner = from_a_thread(2);
    complete_if_faulty(&request);
    return differs(next_owner, MIDDLING, 2);
}

MAIN(CASE(last_row), CASE(after_header), CASE(other_arena))
