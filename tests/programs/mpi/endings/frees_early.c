/* frees_early [two]: every rank frees a buffer in flight, three times at the same lines. With
 * "two", a second function makes the same mistake through the same wrappers. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static MPI_Request request;

__attribute__((noinline)) static int *post(void) {
    int *sent = calloc(1, sizeof *sent), received;
    MPI_Isend(sent, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    MPI_Recv(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return sent;
}

__attribute__((noinline)) static void release(int *sent) {
    free(sent); /* mark: free */
    puts("freed");
    fflush(stdout);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

__attribute__((noinline)) static void step(void) { release(post()); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    step();
    step();
    step();
    if (!strcmp(argv[1], "two")) release(post());
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
