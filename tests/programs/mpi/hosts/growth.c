/* Keeps much alive at once: growth sends|persistent|stacks COUNT. Only `stacks` has a bug. */
#include "../need.h"

#define SELF 0, 0, MPI_COMM_SELF

static char in[65536], out[65536];

static void free_in_flight(void)
{
    MPI_Request request;
    char *row = calloc(64, 1);
    MPI_Isend(row, 64, MPI_CHAR, SELF, &request);
    free(row);
    MPI_Recv(in, 64, MPI_CHAR, SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Each path has a stack of its own. */
static __attribute__((noinline)) void descend(int path, int depth)
{
    static volatile int side;
    if (depth == 0)
        free_in_flight();
    else if (path & 1)
        descend(path >> 1, depth - 1), side = 1;
    else
        descend(path >> 1, depth - 1), side = 0;
    (void)side;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int count = atoi(argv[2]), are_sends = !strcmp(argv[1], "sends");
    MPI_Request *requests = malloc(count * sizeof *requests);
    long *cells = calloc(count, sizeof *cells);
    if (!strcmp(argv[1], "stacks")) {
        for (int i = 0; i < count; i++)
            descend(i, 20);
    } else {
        for (int i = 0; i < count; i++)
            if (are_sends)
                MPI_Issend(out, 8 + i % 60000, MPI_CHAR, SELF, &requests[i]);
            else
                MPI_Recv_init(&cells[i], 8, MPI_CHAR, SELF, &requests[i]), MPI_Start(&requests[i]);
        for (int i = 0; i < count; i++)
            if (are_sends)
                MPI_Recv(in, sizeof in, MPI_CHAR, SELF, MPI_STATUS_IGNORE);
            else
                MPI_Send(out, 8, MPI_CHAR, SELF);
        for (int i = 0; i < count; i++)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
