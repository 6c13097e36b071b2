/* The main program shared by everything in this directory; see expect.h. */
#include "expect.h"

MPI_Comm WORLD;
int rank, next, previous, nonblocking, persistent;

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

void announce(const char *call, int uses)
{
    for (size_t i = 0; i < noted_count; i++)
        printf("expect %d %s %s %p %zu %d\n", rank, call, noted[i].access, (void *)noted[i].first,
               noted[i].count * sizeof(int), uses);
    noted_count = 0;
}

void announce_completion(const void *buffer)
{
    int *marker = source(1, 0), *sum = target(1);
    CALL(MPI_Reduce_local, marker, sum, 1, MPI_INT, MPI_SUM);
    printf("over %d %p %p\n", rank, buffer, (void *)marker);
}

int all_equal(const int *first, int count, int value)
{
    for (int i = 0; i < count; i++)
        if (first[i] != value)
            return 0;
    return 1;
}

void attach_buffer(void)
{
    int *space = target(ATTACHED_INTS);
    CALL(MPI_Buffer_attach, space, ATTACHED_INTS * sizeof(int));
}

void detach_buffer(void)
{
    void *detached;
    Count size;
    CALL(MPI_Buffer_detach, &detached, &size);
}

#ifdef SESSIONS
MPI_Session session;

static void start_mpi(void)
{
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "calls", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &WORLD);
    MPI_Group_free(&group);
}

static void end_mpi(void)
{
    MPI_Comm_free(&WORLD);
    MPI_Session_finalize(&session);
}
#else
static void start_mpi(void)
{
    MPI_Init(NULL, NULL);
    WORLD = MPI_COMM_WORLD;
}

static void end_mpi(void)
{
    MPI_Finalize();
}
#endif

int main(void)
{
    int ranks;
    start_mpi();
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    NEED(ranks == RANKS);
    next = (rank + 1) % RANKS;
    previous = (rank + RANKS - 1) % RANKS;
    /* Launchers forward output in arbitrary pieces, so whole lines need a file per rank. */
    char path[32];
    snprintf(path, sizeof path, "expected.%d", rank);
    NEED(freopen(path, "w", stdout));

    make_calls();
    nonblocking = 1;
    make_calls();
#ifdef PERSISTENT_COLLECTIVES
    persistent = 1;
    make_calls();
#endif
    end_mpi();
    return 0;
}
