/* Small sends finish at once, and all get one request handle.
 *
 *   shared_handle BETWEEN bug|fixed
 *
 * A row is sent and freed. In between, another request with the same handle is waited for.
 */
#include "../need.h"

#define SELF 0, 0, MPI_COMM_WORLD

int main(int argc, char **argv)
{
    int in[12], ping = 1;
    MPI_Request first, others[2], kept;
    MPI_Init(&argc, &argv);
    int *row = calloc(12, sizeof *row), is_copied = !strcmp(argv[1], "copied");
    MPI_Irecv(in, 12, MPI_INT, SELF, &others[0]);
    MPI_Isend(row, 12, MPI_INT, SELF, &first); /* mark: send */
    MPI_Wait(&others[0], MPI_STATUS_IGNORE);

    int to = strcmp(argv[1], "nobody") ? 0 : MPI_PROC_NULL;
    kept = first;
    MPI_Irecv(in, 1, MPI_INT, to, 0, MPI_COMM_WORLD, &others[0]);
    MPI_Isend(&ping, 1, MPI_INT, to, 0, MPI_COMM_WORLD, is_copied ? &first : &others[1]);
    if (is_copied)
        others[1] = first, first = kept;
    else
        MPI_Waitall(2, others, (MPI_Status[2]){0});

    if (!strcmp(argv[2], "fixed"))
        MPI_Wait(&first, MPI_STATUS_IGNORE);
    free(row); /* mark: free */
    MPI_Wait(&first, MPI_STATUS_IGNORE);
    MPI_Waitall(2, others, (MPI_Status[2]){0});
    MPI_Finalize();
    return 0;
}
