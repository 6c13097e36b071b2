/* Runs a table of cases on two ranks, and prints "NAME ok" or "NAME WRONG" for each.
 *
 *   mpirun -n 2 ./program faulty|corrected [NAME...]
 *
 * A case is its own corrected twin: `faulty` decides. It returns whether this rank saw wrong data.
 * A line that a finding must name is marked with the name of its case and its role.
 */
#ifndef CASES_H
#define CASES_H

#include "../pattern.h"

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef THREAD_LEVEL
#define THREAD_LEVEL MPI_THREAD_SINGLE
#endif

#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE
/* No library copies a message this large before its receive is posted. */
#define LARGE (1 << 20)
#define SMALL 64
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CASE(function) {#function, function}

struct test_case {
    const char *name;
    bool (*run)(void);
};

static int rank, peer;
static bool faulty;

static inline char *filled(size_t size, unsigned pattern)
{
    char *block = (char *)malloc(size);
    fill_pattern(block, size, pattern);
    return block;
}

/* All that the owner of a buffer may do once MPI is done with it. */
static inline void recycle(char *buffer)
{
    *(volatile char *)buffer = ~*buffer;
    free(buffer);
}

static inline bool differs(const void *buffer, size_t size, unsigned pattern)
{
    return count_wrong_words(buffer, size, pattern) != 0;
}

static inline void send_pattern(int size, unsigned pattern, int tag)
{
    static uint64_t source[LARGE / sizeof(uint64_t)];
    fill_pattern(source, size, pattern);
    MPI_Send(source, size, MPI_BYTE, peer, tag, WORLD);
}

static inline bool arrives_wrong(int size, unsigned pattern, int tag)
{
    static uint64_t target[LARGE / sizeof(uint64_t)];
    MPI_Recv(target, size, MPI_BYTE, peer, tag, WORLD, NO_STATUS);
    return differs(target, size, pattern);
}

/* Rank 1's part when rank 0 sends: it receives only once rank 0 has had time to do its harm. */
static inline bool arrives_late_and_wrong(int size, unsigned pattern)
{
    MPI_Barrier(WORLD);
    return arrives_wrong(size, pattern, 0);
}

/* Lets the peer go on, and then completes the request. */
static inline void meet_and_wait(MPI_Request *request)
{
    MPI_Barrier(WORLD);
    MPI_Wait(request, NO_STATUS);
}

/* Around a faulty step, these two put the completion after it, or else before it. */

static inline void complete_unless_faulty(MPI_Request *request)
{
    if (!faulty)
        meet_and_wait(request);
}

static inline void complete_if_faulty(MPI_Request *request)
{
    if (faulty)
        meet_and_wait(request);
}

static inline int run_cases(int argc, char **argv, const struct test_case *cases, int count)
{
    int provided;
    MPI_Init_thread(&argc, &argv, THREAD_LEVEL, &provided);
    if (argc < 2 || provided < THREAD_LEVEL)
        MPI_Abort(WORLD, 2);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    faulty = strcmp(argv[1], "faulty") == 0;
    for (int i = 0; i < count; i++) {
        bool is_chosen = argc == 2;
        for (int word = 2; word < argc; word++)
            is_chosen |= strcmp(argv[word], cases[i].name) == 0;
        if (!is_chosen)
            continue;
        int wrong = cases[i].run();
        MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, WORLD);
        if (rank == 0)
            printf("%s %s\n", cases[i].name, wrong ? "WRONG" : "ok");
    }
    MPI_Finalize();
    return 0;
}

#define MAIN(...)                                                                                  \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        static const struct test_case cases[] = {__VA_ARGS__};                                     \
        return run_cases(argc, argv, cases, COUNT(cases));                                         \
    }

#endif
