/* Two hazards whose halves lie far apart, with traffic between them that never repeats.
 *
 * Usage: long_run faulty|cured CALLS [PENDING], on two ranks. Each rank makes CALLS calls between
 * the halves, while PENDING receives wait. Rank 0 prints a sum of the traffic, and whether the
 * late message and the late upload held new data. Tests find source lines by their `mark:` comments.
 */
#define _GNU_SOURCE
#include "pages.h"
#include "pattern.h"

#include <cuda_runtime.h>
#include <inttypes.h>
#include <stdbool.h>

enum { POOL_WORDS = 1 << 16, CALLS_PER_LIFETIME = 1000, PAGE = 4096, NEVER_SENT = 1 };

static int rank;

static uint64_t random_below(uint64_t limit)
{
    static uint64_t state;
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

static void *pinned(unsigned pattern)
{
    void *buffer;
    NEED(cudaHostAlloc(&buffer, MIB, cudaHostAllocDefault) == cudaSuccess);
    fill_pattern(buffer, MIB, pattern);
    return buffer;
}

/* Returns, on both ranks, whether rank 1 got the pattern from rank 0. */
static bool message_arrives(const void *buffer, unsigned pattern)
{
    static char inbox[MIB];
    if (rank == 0)
        MPI_Send(buffer, MIB, MPI_BYTE, 1, 0, MPI_COMM_WORLD); /* mark: send */
    else
        MPI_Recv(inbox, MIB, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    long wrong = count_wrong_words(inbox, MIB, pattern);
    MPI_Bcast(&wrong, 1, MPI_LONG, 1, MPI_COMM_WORLD);
    return wrong == 0;
}

static bool upload_arrives(void *buffer, unsigned pattern)
{
    static char readback[MIB];
    void *device;
    fill_pattern(buffer, MIB, pattern);
    NEED(cudaMalloc(&device, MIB) == cudaSuccess);
    NEED(cudaMemcpy(device, buffer, MIB, cudaMemcpyHostToDevice) == cudaSuccess); /* mark: upload */
    NEED(cudaMemcpy(readback, device, MIB, cudaMemcpyDeviceToHost) == cudaSuccess);
    return count_wrong_words(readback, MIB, pattern) == 0;
}

/* A harmless life of a buffer: registered, sent from, unregistered and freed. */
static void short_lifetime(const uint64_t *source)
{
    static char inbox[3 * PAGE];
    int length = PAGE + 1 + random_below(2 * PAGE);
    void *buffer = memcpy(malloc(length), source, length);
    NEED(cudaHostRegister(buffer, length, cudaHostRegisterDefault) == cudaSuccess);
    MPI_Sendrecv(buffer, length, MPI_BYTE, 0, 0, inbox, length, MPI_BYTE, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
    NEED(cudaHostUnregister(buffer) == cudaSuccess);
    free(buffer);
}

/* Each rank talks to itself, so that the pace does not depend on having a core for each. */
static uint64_t irregular_traffic(long calls)
{
    static uint64_t outgoing[POOL_WORDS], incoming[POOL_WORDS];
    uint64_t sum = 0;
    fill_pattern(outgoing, sizeof outgoing, 0);
    for (long call = 0; call < calls; call++) {
        int words = 1 + random_below(16);
        uint64_t *from = outgoing + random_below(POOL_WORDS - words);
        uint64_t *to = incoming + random_below(POOL_WORDS - words);
        MPI_Sendrecv(from, words, MPI_UINT64_T, 0, 0, to, words, MPI_UINT64_T, 0, 0, MPI_COMM_SELF,
                     MPI_STATUS_IGNORE);
        sum = sum * 31 + to[words - 1];
        if (call % CALLS_PER_LIFETIME == 0)
            short_lifetime(outgoing);
    }
    return sum;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    NEED(argc == 3 || argc == 4);
    bool faulty = !strcmp(argv[1], "faulty");
    int pending = argc == 4 ? atoi(argv[3]) : 0;

    MPI_Request *requests = calloc(pending + 1, sizeof *requests);
    char *unfilled = malloc(pending + 1);
    for (int i = 0; i < pending; i++)
        MPI_Irecv(unfilled + i, 1, MPI_BYTE, 1 - rank, NEVER_SENT, MPI_COMM_WORLD, requests + i);

    void *message = pinned(1), *upload = map_at(address_for_case(0), MIB);
    NEED(message_arrives(message, 1));
    NEED(cudaHostRegister(upload, MIB, cudaHostRegisterDefault) == cudaSuccess); /* mark: register */
    if (faulty)
        cudaFreeHost(message); /* mark: free */
    else
        cudaHostUnregister(upload);
    munmap(upload, MIB); /* mark: unmap */

    uint64_t sum = irregular_traffic(atol(argv[2]));

    if (faulty)
        NEED(pinned(2) == message);
    else
        fill_pattern(message, MIB, 2);
    bool is_message_new = message_arrives(message, 2);
    bool is_upload_new = upload_arrives(map_at(upload, MIB), 3);
    if (rank == 0)
        printf("sum %" PRIx64 "\nmessage %s\nupload %s\n", sum, is_message_new ? "ok" : "STALE",
               is_upload_new ? "ok" : "STALE");

    for (int i = 0; i < pending; i++) {
        MPI_Cancel(requests + i);
        MPI_Wait(requests + i, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
}
