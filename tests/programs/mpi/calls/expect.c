/* The main program shared by everything in this directory; see expect.h. */
#include "expect.h"

int rank, next, previous, nonblocking;

static struct {
    const char *access;
    const int *first;
    int count;
} noted[8];
static size_t noted_count;

int *filled(int count, int value)
{
    int *buffer = malloc(count * sizeof *buffer);
    NEED(buffer);
    for (int i = 0; i < count; i++)
        buffer[i] = value;
    return buffer;
}

static int *note(const char *access, int *first, int count)
{
    NEED(noted_count < sizeof noted / sizeof *noted);
    noted[noted_count].access = access;
    noted[noted_count].first = first;
    noted[noted_count++].count = count;
    return first;
}

int *reads(int *first, int count)
{
    return note("read", first, count);
}

int *writes(int *first, int count)
{
    return note("write", first, count);
}

int *source(int count, int value)
{
    return reads(filled(count, value), count);
}

int *target(int count)
{
    return writes(filled(count, -1), count);
}

void announce(const char *call)
{
    for (size_t i = 0; i < noted_count; i++)
        printf("expect %d %s %s %p %zu\n", rank, call, noted[i].access, (void *)noted[i].first,
               noted[i].count * sizeof(int));
    noted_count = 0;
}

int all_equal(const int *first, int count, int value)
{
    for (int i = 0; i < count; i++)
        if (first[i] != value)
            return 0;
    return 1;
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    NEED(ranks == RANKS);
    next = (rank + 1) % RANKS;
    previous = (rank + RANKS - 1) % RANKS;
    /* Launchers forward output in arbitrary pieces, so whole lines need a file per rank. */
    char path[32];
    snprintf(path, sizeof path, "expected.%d", rank);
    NEED(freopen(path, "w", stdout));

    for (nonblocking = 0; nonblocking <= 1; nonblocking++)
        make_calls();
    MPI_Finalize();
    return 0;
}
