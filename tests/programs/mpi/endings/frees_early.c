/* Every rank frees a buffer in flight, three times at the same lines. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int step = 0; step < 3; step++) {
        int *sent = calloc(1, sizeof *sent), received;
        MPI_Request request;
        MPI_Isend(sent, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
        MPI_Recv(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        free(sent); /* mark: free */
        puts("freed");
        fflush(stdout);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
