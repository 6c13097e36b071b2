/* Times a loop in CPU time, and keeps the best of several rounds: noise only ever adds. */
#ifndef TIMING_H
#define TIMING_H

#include <time.h>

#define ROUNDS 10

static inline double nanoseconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static inline double cpu_nanoseconds(void)
{
    return nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
}

/* For short stretches: reading the CPU time takes a system call. */
static inline double wall_nanoseconds(void)
{
    return nanoseconds_on(CLOCK_MONOTONIC);
}

/* Nanoseconds for each iteration, of which there are `iterations` in all. */
static inline double best_round(void (*loop)(long), long iterations)
{
    double best = 1e18;
    for (int round = 0; round < ROUNDS; round++) {
        double start = cpu_nanoseconds();
        loop(iterations / ROUNDS);
        double each = (cpu_nanoseconds() - start) / (iterations / ROUNDS);
        best = each < best ? each : best;
    }
    return best;
}

#endif
