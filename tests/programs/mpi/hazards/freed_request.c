/* Receives whose requests are freed while active. Each case is the whole of its program. */
#include "cases.h"

static int value;

static MPI_Request start_receive(void)
{
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, peer, 0, WORLD, &request); /* mark: transfer */
    return request;
}

static void unanswered(void)
{
    if (rank == 1) {
        MPI_Ssend(&rank, 1, MPI_INT, 0, 0, WORLD);
        return;
    }
    MPI_Request request = start_receive();
    MPI_Request_free(&request); /* mark: abandonment */
}

/* A second message says that the first has been delivered. */
static void answered(void)
{
    unanswered();
    if (rank == 1)
        send_pattern(SMALL, 1, 1);
    else
        arrives_wrong(SMALL, 1, 1);
}

static void cancelled(void)
{
    MPI_Request request = start_receive();
    MPI_Cancel(&request);
    MPI_Request_free(&request);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    faulty = strcmp(argv[1], "faulty") == 0;
    (faulty ? unanswered : strcmp(argv[1], "answered") == 0 ? answered : cancelled)();
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
