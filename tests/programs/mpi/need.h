/* Ends the job with status 2 if a step that sets a test up has failed. */
#ifndef NEED_H
#define NEED_H

#include <errno.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEED(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))

static inline _Noreturn void give_up(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, condition, strerror(errno));
    MPI_Abort(MPI_COMM_WORLD, 2);
    exit(2);
}

#endif
