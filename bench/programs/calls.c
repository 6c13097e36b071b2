/* One rank exchanges messages with itself. Prints nanoseconds for each operation, and peak KiB.
 *
 *   calls CASE ITERATIONS
 */
#include "timing.h"

#include <infiniband/verbs.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#undef ibv_reg_mr

#define PENDING 1000
#define REGIONS 100000
#define REGION_BYTES 256
#define WATCHED_BYTES (16 << 10)
#define FRESH_BYTES (256 << 10)

static MPI_Request pending[PENDING];
static long iterations;

static void exchange(void *from, void *to, int bytes, MPI_Comm comm)
{
    MPI_Request requests[2];
    MPI_Irecv(to, bytes, MPI_BYTE, 0, 0, comm, &requests[0]);
    MPI_Isend(from, bytes, MPI_BYTE, 0, 0, comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static __thread MPI_Comm own_comm;

static void plain(long count)
{
    long from = 0, to;
    while (count--)
        exchange(&from, &to, sizeof from, own_comm);
}

/* Addresses and sizes that hardly ever repeat. */
static void irregular(long count)
{
    static char from[1 << 16], to[1 << 16];
    static unsigned long state = 1;
    while (count--) {
        state = state * 6364136223846793005ul + 1442695040888963407ul;
        exchange(from + (state >> 49), to + (state >> 20 & 0x7fff), 1 + (state >> 40 & 63), own_comm);
    }
}

/* Large enough to be registered, and so to have its pages watched. */
static void watched(long count)
{
    static char from[WATCHED_BYTES], to[WATCHED_BYTES];
    while (count--)
        exchange(from, to, WATCHED_BYTES, own_comm);
}

/* A buffer that is mapped, filled, sent once and unmapped. */
static void short_lived(long count)
{
    static char to[FRESH_BYTES];
    while (count--) {
        char *from = mmap(NULL, FRESH_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        exchange(memset(from, 1, FRESH_BYTES), to, FRESH_BYTES, own_comm);
        munmap(from, FRESH_BYTES);
    }
}

/* By the wall clock, for a thread that may sleep: on the lock, or while the kernel monitor reads. */
static double wall_round(void (*loop)(long))
{
    double start = wall_nanoseconds();
    loop(iterations);
    return (wall_nanoseconds() - start) / iterations;
}

static size_t block_bytes = 64;

static void allocate(long count)
{
    while (count--) {
        void *volatile block = malloc(block_bytes);
        free(block);
    }
}

static void (*thread_loop)(long) = plain;

static void *in_thread(void *comm)
{
    double each;
    own_comm = *(MPI_Comm *)comm;
    each = wall_round(thread_loop);
    return memcpy(malloc(sizeof each), &each, sizeof each);
}

static double in_threads(int count)
{
    MPI_Comm comms[2];
    pthread_t threads[2];
    double sum = 0, *each;
    for (int i = 0; i < count; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, in_thread, &comms[i]);
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], (void **)&each);
        sum += *each;
    }
    return sum / count;
}

/* On a communicator of their own, so that the library need not search them for each message. */
static double with_pending(void (*loop)(long), int regions)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int i = 0; i < regions; i++)
        ibv_reg_mr(NULL, malloc(REGION_BYTES), REGION_BYTES, 0);
    for (int i = 0; i < PENDING; i++)
        MPI_Irecv(malloc(64), 64, MPI_BYTE, 0, i, comm, &pending[i]);
    double each = best_round(loop, iterations);
    for (int i = 0; i < PENDING; i++)
        MPI_Cancel(&pending[i]);
    MPI_Waitall(PENDING, pending, MPI_STATUSES_IGNORE);
    return each;
}

static double measure(const char *name)
{
    if (!strcmp(name, "plain"))
        return best_round(plain, iterations) / 3;
    if (!strcmp(name, "crowded"))
        return with_pending(plain, REGIONS) / 3;
    if (!strcmp(name, "one-thread"))
        return in_threads(1) / 3;
    if (!strcmp(name, "two-threads"))
        return in_threads(2) / 3;
    if (!strcmp(name, "freeing-threads")) {
        block_bytes = 8 << 10, thread_loop = allocate;
        return in_threads(2);
    }
    if (!strcmp(name, "irregular"))
        return best_round(irregular, iterations) / 3;
    if (!strcmp(name, "watched"))
        return best_round(watched, iterations) / 2;
    if (!strcmp(name, "short-lived"))
        return wall_round(short_lived);
    if (!strcmp(name, "large-malloc"))
        block_bytes = 64 << 10;
    if (strstr(name, "malloc"))
        return with_pending(allocate, 0);
    if (!strcmp(name, "start"))
        return cpu_nanoseconds();
    abort();
}

static long peak_kibibytes(void)
{
    char line[256];
    long peak = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        sscanf(line, "VmHWM: %ld", &peak);
    fclose(status);
    return peak;
}

int main(int argc, char **argv)
{
    int provided;
    if (argc != 3)
        return 2;
    iterations = atol(argv[2]);
    if (strstr(argv[1], "thread"))
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    else
        MPI_Init(&argc, &argv);
    own_comm = MPI_COMM_WORLD;
    double each = measure(argv[1]);
    printf("result %f %ld\n", each, peak_kibibytes());
    MPI_Finalize();
    return 0;
}
