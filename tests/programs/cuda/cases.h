/* The frame of a program with named cases. Include it after mpi.h for a program of two ranks.
 *
 * Usage: PROGRAM CASE... Prints a line for each case, and exits with 0 unless it crashed:
 *
 *     CASE ok
 *     CASE WRONG              data was lost or spoiled
 *     CASE LEAKED             memory that should have come back did not
 *     CASE error N            CUDA refused the faulty call
 *     CASE CRASH [in MPI_X]   and then the process dies of its signal
 *
 * Status 2 means that a case could not be set up. Tests find source lines by `mark:` comments.
 */
#ifndef CASES_H
#define CASES_H

#include "../../standin/kernels.h"
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { SMALL = 1 << 10, LENGTH = 1 << 20, LARGE = 2 << 20, OLD = 0x11, NEW = 0x22, OTHER = 0x33 };
/* An outcome is one of these or a CUDA error. */
enum { OK = 0, WRONG = 10000, LEAKED };

#define UPLOAD cudaMemcpyHostToDevice
#define DOWNLOAD cudaMemcpyDeviceToHost
#define ON_DEVICE cudaMemcpyDeviceToDevice
#define ADDRESS(pointer) ((CUdeviceptr)(pointer))

struct named_case {
    const char *name;
    int (*outcome)(void);
};

static const char *case_name = "setup";
static int rank;
static struct kernels kernels;
/* Each case starts with a new non-blocking stream, and LARGE bytes of OLD in either buffer. */
static cudaStream_t stream;
static void *host, *device;

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s: could not %s\n", case_name, what);
        exit(2);
    }
}

/* Takes the errors of both CUDA APIs. */
#define check(call) check_line(call, __LINE__)
static inline void check_line(int error, int line)
{
    if (error) {
        fprintf(stderr, "%s: error %d at line %d\n", case_name, error, line);
        exit(2);
    }
}

static inline int holds(const void *bytes, size_t length, char byte)
{
    const char *first = bytes;
    return *first == byte && !memcmp(first, first + 1, length - 1) ? OK : WRONG;
}

/* Waits for the legacy stream, but not for a non-blocking one. */
static inline int device_holds(const void *block, size_t length, char byte)
{
    static char scratch[LARGE];
    check(cudaMemcpy(scratch, block, length, DOWNLOAD));
    return holds(scratch, length, byte);
}

static inline void set_device(void *block, char byte, size_t length)
{
    check(cudaMemset(block, byte, length));
    check(cudaDeviceSynchronize());
}

/* Stands for a long computation: what is queued behind it cannot run before the host goes on. */
static inline void keep_busy(cudaStream_t busy)
{
    check(LAUNCH(kernels.spin, busy, 200000000)); /* mark: busy */
}

#ifdef MPI_VERSION
/* The buffer, count, datatype, peer, tag and communicator of a message to or from the other rank.
 */
#define MESSAGE(buffer, length) buffer, length, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD

static inline int expect_message(size_t length, char byte)
{
    static char received[LARGE];
    MPI_Recv(MESSAGE(received, length), MPI_STATUS_IGNORE);
    return holds(received, length, byte);
}

static inline int send_message(size_t length, char byte)
{
    static char sent[LARGE];
    MPI_Send(MESSAGE(memset(sent, byte, length), length));
    return OK;
}
#endif

static void report_crash(int number)
{
    void *frames[64];
    const char *call = NULL;
    for (int i = 0, count = backtrace(frames, 64); i < count; i++) {
        Dl_info symbol;
        if (dladdr(frames[i], &symbol) && symbol.dli_sname)
            call = strstr(symbol.dli_sname, "MPI_") ?: call;
    }
    dprintf(1, "%s CRASH%s%s\n", case_name, call ? " in " : "", call ?: "");
    signal(number, SIG_DFL);
    raise(number);
}

static void watch_for_crashes(void)
{
    backtrace((void *[1]){0}, 1); /* Its first call loads a library, which a handler must not. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGSEGV, report_crash);
    signal(SIGABRT, report_crash);
}

static int run_case(const struct named_case *chosen)
{
    case_name = chosen->name;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    memset(host, OLD, LARGE);
    set_device(device, OLD, LARGE);
#ifdef MPI_VERSION
    MPI_Barrier(MPI_COMM_WORLD);
#endif
    int outcome = chosen->outcome();
    check(cudaDeviceSynchronize());
    check(cudaStreamDestroy(stream));
#ifdef MPI_VERSION
    MPI_Allreduce(MPI_IN_PLACE, &outcome, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
#endif
    return outcome;
}

static void print_outcome(int outcome)
{
    if (outcome == OK || outcome >= WRONG)
        dprintf(1, "%s %s\n", case_name,
                outcome == OK      ? "ok"
                : outcome == WRONG ? "WRONG"
                                   : "LEAKED");
    else
        dprintf(1, "%s error %d\n", case_name, outcome);
}

/* With no argument, lists the cases. */
static int run_cases(const struct named_case *cases, size_t count, char **names)
{
    if (!*names) {
        for (size_t i = 0; i < count; i++)
            puts(cases[i].name);
        return 2;
    }
#ifdef MPI_VERSION
    int ranks;
    check(cudaFree(NULL)); /* Open MPI's smcuda needs a context. */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks == 2, "find exactly two ranks");
#endif
    watch_for_crashes();
    check(cudaMalloc(&device, LARGE));     /* mark: device */
    check(cudaHostAlloc(&host, LARGE, 0)); /* mark: host */
    check(load_kernels(&kernels));
    for (; *names; names++) {
        const struct named_case *chosen = cases;
        case_name = *names;
        while (strcmp(*names, chosen->name))
            require(++chosen < cases + count, "find a case of that name");
        int outcome = run_case(chosen);
        if (rank == 0)
            print_outcome(outcome);
    }
    check(cudaFreeHost(host));
    check(cudaFree(device));
#ifdef MPI_VERSION
    MPI_Finalize();
#endif
    return 0;
}

#define CASES(...) \
    int main(int argc, char **argv) \
    { \
        static const struct named_case cases[] = {__VA_ARGS__}; \
        return run_cases(cases, sizeof cases / sizeof *cases, argv + (argc > 0)); \
    }

#endif
