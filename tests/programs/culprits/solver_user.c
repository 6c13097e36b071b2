/* Meets the bug of solver.c, or with an argument misuses that library. */
#include <mpi.h>

void solver_begin(void), solver_destroy(void), solver_end(void), solver_solve(void);

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    if (argc == 1) {
        solver_solve();
    } else {
        solver_begin();
        solver_destroy();
        solver_end();
    }
    MPI_Finalize();
    return 0;
}
