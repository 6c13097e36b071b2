// Persistent requests that are started after their heap block has gone.
#include "cases.h"

#include <vector>

static void run_and_free(MPI_Request *request)
{
    MPI_Start(request); /* mark: start */
    MPI_Wait(request, NO_STATUS);
    MPI_Request_free(request);
}

static bool moved()
{
    if (rank == 1)
        return arrives_wrong(SMALL, 2, 0);
    MPI_Request request;
    std::vector<char> halo(SMALL);
    if (!faulty)
        halo.reserve(4 * SMALL);
    MPI_Send_init(halo.data(), SMALL, MPI_BYTE, 1, 0, WORLD, &request); /* mark: moved transfer */
    halo.resize(4 * SMALL); /* mark: moved release */
    fill_pattern(halo.data(), SMALL, 2);
    run_and_free(&request);
    return false;
}

// The twin frees the block before the request, which is harmless.
static bool taken_over()
{
    if (rank == 1) {
        send_pattern(SMALL, 1, 0);
        return false;
    }
    MPI_Request request;
    char *volatile halo = new char[SMALL];
    MPI_Recv_init(halo, SMALL, MPI_BYTE, 1, 0, WORLD, &request); /* mark: taken_over transfer */
    if (!faulty) {
        MPI_Start(&request);
        MPI_Wait(&request, NO_STATUS);
    }
    delete[] halo; /* mark: taken_over release */
    char *volatile next_owner = filled(SMALL, 2);
    if (faulty)
        run_and_free(&request);
    else
        MPI_Request_free(&request);
    return differs(next_owner, SMALL, 2);
}

MAIN(CASE(moved), CASE(taken_over))
