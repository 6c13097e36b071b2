/* Rank 1 discards the second half of its window, and rank 0 then puts into it.
 *
 *   window libc|raw lost|kept INTS
 *
 * The put goes to the half that was lost, or to the one that was kept. Prints `ok` or `CORRUPT`.
 */
#define _GNU_SOURCE
#include "pages.h"

enum { HALF = 1 << 16, BYTES = HALF * sizeof(int) };

int main(int argc, char **argv)
{
    static int values[HALF];
    int rank, *memory = map_at(address_for_case(0), 2 * BYTES);
    MPI_Win window;
    MPI_Init(&argc, &argv);
    int offset = strcmp(argv[2], "lost") ? 0 : HALF, count = atoi(argv[3]);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(memory, 2 * BYTES, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int step = 1; step <= 2; step++) {
        if (rank == 1 && step == 2 && !strcmp(argv[1], "raw"))
            raw_syscall(SYS_madvise, memory + HALF, BYTES, MADV_DONTNEED, 0, 0);
        else if (rank == 1 && step == 2)
            madvise(memory + HALF, BYTES, MADV_DONTNEED); /* mark: release */
        for (int i = 0; i < count; i++)
            values[i] = step;
        MPI_Win_fence(0, window);
        if (rank == 0)
            MPI_Put(values, count, MPI_INT, 1, offset, count, MPI_INT, window);
        MPI_Win_fence(0, window);
    }
    MPI_Win_free(&window);
    if (rank == 1)
        puts(memory[offset + count / 2] == 2 ? "ok" : "CORRUPT");
    MPI_Finalize();
    return 0;
}
