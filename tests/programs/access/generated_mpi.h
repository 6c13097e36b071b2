/* Runs generated cases on two ranks. Rank 0 has the buffer, and rank 1 is its peer. */
#include "generated.h"

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

static bool faulty;
static int rank;
static MPI_Datatype type;
static MPI_Request request;
static MPI_Win window;
static unsigned char *window_memory;
static enum { MESSAGE, BROADCAST, ONE_SIDED } way;

/* Each case's name starts with its kind of transfer. */
static bool is_kind(const char *kind)
{
    return !strncmp(now->name, kind, strlen(kind));
}

static void finish(void)
{
    MPI_Barrier(WORLD);
    if (way == ONE_SIDED) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        return;
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (request != MPI_REQUEST_NULL)
        MPI_Request_free(&request);
}

static bool own(unsigned char *buffer)
{
    if (way == ONE_SIDED)
        MPI_Win_fence(0, window);
    return exercise(buffer, faulty, finish);
}

/* Moves no message until rank 0 has had its turn. */
static bool serve(void)
{
    static unsigned char plain_memory[LARGEST];
    unsigned char *buffer = way == ONE_SIDED ? window_memory : plain_memory;
    memcpy(buffer, pattern + NEW, extent());
    if (way == ONE_SIDED)
        MPI_Win_fence(0, window);
    MPI_Barrier(WORLD);
    if (way == ONE_SIDED) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    } else if (way == BROADCAST) {
        MPI_Ibcast(buffer, 1, type, now->is_incoming, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (now->is_incoming) {
        MPI_Send(buffer, 1, type, 0, 0, WORLD);
    } else {
        MPI_Recv(buffer, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    return !holds(buffer, now->is_incoming ? NEW : OLD, NEW);
}

static void run_cases(const struct access_case *cases, int count)
{
    int is_wrong[count];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Win_allocate(LARGEST, 1, MPI_INFO_NULL, WORLD, &window_memory, &window);
    for (now = cases; now < cases + count; now++) {
        way = is_kind("put") || is_kind("get") ? ONE_SIDED
              : is_kind("broadcast")           ? BROADCAST
                                               : MESSAGE;
        MPI_Type_vector(now->blocks, now->block, now->stride, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        is_wrong[now - cases] = rank == 0 ? with_buffer(own) : serve();
        MPI_Type_free(&type);
    }
    MPI_Allreduce(MPI_IN_PLACE, is_wrong, count, MPI_INT, MPI_LOR, WORLD);
    for (int i = 0; rank == 0 && i < count; i++)
        printf("%s %s\n", cases[i].name, is_wrong[i] ? "WRONG" : "ok");
    MPI_Win_free(&window);
    MPI_Finalize();
}
