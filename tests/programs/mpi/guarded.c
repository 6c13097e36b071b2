/* Stale registrations in the situations that make a repair delicate.
 *
 *   mpirun -n 2 ./guarded CASE...
 *
 * Rank 0 prints "CASE at ADDRESS" and sends. Rank 1 prints "CASE ok" or "CASE CORRUPT".
 */
#define _GNU_SOURCE
#include "pages.h"
#include "pattern.h"

#include <stdbool.h>

enum { SIZE = MIB, MANY = 100, SMALL = 64 << 10 };

static int rank;
static long wrong;
static uint64_t permanent[2 * SIZE / sizeof(uint64_t)];

static void receive(size_t size, unsigned pattern)
{
    MPI_Recv(permanent, size, MPI_BYTE, 0, pattern, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    wrong += count_wrong_words(permanent, size, pattern);
}

static void transfer(char *buffer, size_t size, unsigned pattern)
{
    if (rank == 1)
        return receive(size, pattern);
    fill_pattern(buffer, size, pattern);
    MPI_Send(buffer, size, MPI_BYTE, 1, pattern, MPI_COMM_WORLD);
}

static void replace(char *buffer, size_t size)
{
    raw_unmap(buffer, size);
    map_at(buffer, size);
}

/* One registration covers both halves. One half is released while the other is being sent. */
static void share(char *whole, char *pending, char *released)
{
    MPI_Request request = MPI_REQUEST_NULL;
    transfer(whole, 2 * SIZE, 1);
    if (rank == 0) {
        fill_pattern(pending, SIZE, 2);
        MPI_Isend(pending, SIZE, MPI_BYTE, 1, 2, MPI_COMM_WORLD, &request);
    }
    replace(released, SIZE);
    transfer(released, SIZE, 3);
    if (rank == 1)
        receive(SIZE, 2);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void pending_above(char *buffer)
{
    share(buffer, buffer + SIZE, buffer);
}

static void pending_below(char *buffer)
{
    share(buffer, buffer, buffer + SIZE);
}

static void persistent(char *buffer)
{
    MPI_Request request;
    if (rank == 0)
        MPI_Send_init(buffer, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Recv_init(buffer, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    for (unsigned pattern = 1; pattern <= 3; pattern++) {
        replace(buffer, SIZE);
        fill_pattern(buffer, SIZE, rank == 0 ? pattern : 0);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        wrong += count_wrong_words(buffer, SIZE, pattern);
    }
    MPI_Request_free(&request);
}

static void collective(char *buffer)
{
    for (unsigned pattern = 1; pattern <= 3; pattern++) {
        replace(buffer, SIZE);
        fill_pattern(buffer, SIZE, rank == 0 ? pattern : 0);
        MPI_Bcast(buffer, SIZE, MPI_BYTE, 0, MPI_COMM_WORLD);
        wrong += count_wrong_words(buffer, SIZE, pattern);
    }
}

/* More buffers than there are page witnesses. Only openib registers such small ones. */
static void many(char *buffer)
{
    for (unsigned round = 1; round <= 2; round++)
        for (int index = 0; index < MANY; index++) {
            char *small = buffer + index * 2 * SMALL;
            replace(small, SMALL);
            transfer(small, SMALL, round * MANY + index);
        }
}

static void reused(char *buffer)
{
    for (unsigned pattern = 1; pattern <= 5; pattern++)
        transfer(buffer, SIZE, pattern);
}

static const struct {
    const char *name;
    void (*run)(char *buffer);
} cases[] = {
    {"pending-above", pending_above}, {"pending-below", pending_below}, {"persistent", persistent},
    {"collective", collective},       {"reused", reused},               {"many", many},
};

int main(int argc, char **argv)
{
    static char line[BUFSIZ];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    setvbuf(stdout, line, _IOLBF, sizeof line);
    for (int number = 1; number < argc; number++) {
        size_t index = 0;
        while (strcmp(cases[index].name, argv[number]))
            NEED(++index < sizeof cases / sizeof *cases);
        char *buffer = map_at(address_for_case(number), 15 * MIB);
        wrong = 0;
        cases[index].run(buffer);
        if (rank == 0)
            printf("%s at %p\n", argv[number], buffer);
        else
            printf("%s %s\n", argv[number], wrong ? "CORRUPT" : "ok");
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
