/* Writes to ./settings.RANK what reached this rank, and meets the hazard. */
#include "hazard.h"

static const char *variable(const char *name)
{
    return getenv(name) ? getenv(name) : "";
}

int main(int argc, char **argv)
{
    int rank;
    char path[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(path, sizeof path, "settings.%d", rank);
    FILE *file = fopen(path, "w");
    NEED(file);
    fprintf(file, "%s\n%s\n%s\n", variable("ON_OTHER_HOST"), variable("MINE"),
            variable("PINWATCH_MAX_MIB"));
    fclose(file);
    meet_hazard();
    MPI_Finalize();
    return 0;
}
