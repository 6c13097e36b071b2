/* hangs HOW: four ranks that never finish. Each says so just before it blocks. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int rank, cells[100];

static void ready(void) {
    puts("ready");
    fflush(stdout);
}

/* Ranks 1 and 3 each receive first, on a communicator that has them in reverse order. */
static void deadlock(void) {
    MPI_Comm pair;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &pair); /* mark: split */
    ready();
    if (rank % 2) MPI_Recv(cells, 1, MPI_INT, rank / 2, 7, pair, MPI_STATUS_IGNORE); /* mark: recv */
    MPI_Barrier(MPI_COMM_WORLD); /* mark: barrier */
}

/* Each rank sends with one tag, and its neighbour expects another. */
static void wrong_tag(void) {
    MPI_Request requests[2];
    int left = (rank + 3) % 4, right = (rank + 1) % 4;
    MPI_Irecv(NULL, 0, MPI_INT, left, 1, MPI_COMM_WORLD, &requests[0]); /* mark: irecv */
    MPI_Ssend_init(cells, 1, MPI_INT, right, 2, MPI_COMM_WORLD, &requests[1]);
    MPI_Start(&requests[1]); /* mark: start */
    ready();
    MPI_Waitall(2, requests, (MPI_Status[2]){0}); /* mark: waitall */
}

static void straggler(void) {
    ready();
    if (rank == 2) pause();
    MPI_Allreduce(MPI_IN_PLACE, cells, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* mark: allreduce */
}

static void many(void) {
    MPI_Request requests[100];
    MPI_Status statuses[100];
    for (int at = 0; at < 100; at++)
        MPI_Irecv(cells + at, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, requests + at);
    ready();
    MPI_Waitall(100, requests, statuses);
}

/* Each pending receive keeps a record in the trace. */
static void crowded(void) {
    static int inbox[5000];
    MPI_Request request;
    for (int at = 0; at < 5000; at++) MPI_Irecv(inbox + at, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    straggler();
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "deadlock")) deadlock();
    if (!strcmp(argv[1], "wrong-tag")) wrong_tag();
    if (!strcmp(argv[1], "straggler")) straggler();
    if (!strcmp(argv[1], "many")) many();
    if (!strcmp(argv[1], "crowded")) crowded();
    MPI_Finalize();
}
