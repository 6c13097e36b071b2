/* Makes a transfer through MPICH's experimental streams. */
#include "hazard.h"

int main(int argc, char **argv)
{
    int out = 7, in = 0;
    MPIX_Stream stream = MPIX_STREAM_NULL;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPIX_Stream_comm_create_multiplex(MPI_COMM_WORLD, 1, &stream, &comm);
    MPIX_Stream_irecv(&in, 1, MPI_INT, 0, 0, comm, 0, 0, &request);
    MPIX_Stream_send(&out, 1, MPI_INT, 0, 0, comm, 0, 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    NEED(in == out);
    MPI_Comm_free(&comm);
    meet_hazard();
    MPI_Finalize();
    return 0;
}
