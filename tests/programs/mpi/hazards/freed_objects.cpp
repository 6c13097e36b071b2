// C++ objects that die while a transfer has their memory.
#include "cases.h"

#include <malloc.h>
#include <vector>

using Row = std::vector<char>;

static void send_row(MPI_Request *request)
{
    Row row(LARGE);
    fill_pattern(row.data(), LARGE, 1);
    MPI_Isend(row.data(), LARGE, MPI_BYTE, 1, 0, WORLD, request); /* mark: dying_vector transfer */
    complete_unless_faulty(request);
} /* mark: dying_vector release */

static bool dying_vector()
{
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    send_row(&request);
    filled(LARGE, 2)[0] = 0;
    complete_if_faulty(&request);
    return false;
}

static bool growing_vector()
{
    if (rank == 1)
        return arrives_late_and_wrong(LARGE, 1);
    MPI_Request request;
    Row row(LARGE);
    fill_pattern(row.data(), LARGE, 1);
    MPI_Isend(&row[0], LARGE, MPI_BYTE, 1, 0, WORLD, &request); /* mark: growing_vector transfer */
    complete_unless_faulty(&request);
    row.push_back(0); /* mark: growing_vector release */
    complete_if_faulty(&request);
    return false;
}

static bool deleted()
{
    if (rank == 1) {
        MPI_Barrier(WORLD);
        send_pattern(SMALL, 1, 0);
        return false;
    }
    MPI_Request request;
    char *halo = new char[SMALL];
    MPI_Irecv(halo, SMALL, MPI_BYTE, 1, 0, WORLD, &request); /* mark: deleted transfer */
    complete_unless_faulty(&request);
    delete[] halo; /* mark: deleted release */
    char *volatile next_owner = filled(SMALL, 2);
    complete_if_faulty(&request);
    return differs(next_owner, SMALL, 2);
}

// Freed blocks stay mapped, so that a send from one reads wrong data instead of crashing.
static const bool keeps_heap = mallopt(M_MMAP_THRESHOLD, 32 << 20) && mallopt(M_TRIM_THRESHOLD, -1);

MAIN(CASE(dying_vector), CASE(growing_vector), CASE(deleted))
