/* One fault in the last round of a long loop, by when each call repeats an earlier one.
 *
 *   mpirun -n 1 ./hot_loop CASE
 */
#define _GNU_SOURCE
#include "pages.h"

#include <cuda_runtime.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#define ROUNDS 10000
#define SMALL 64
#define WATCHED (16 << 10)
#define SELF 0, 0, MPI_COMM_WORLD

static const char *fault;
static char *from, *to;
static MPI_Status statuses[2];

static bool now(const char *name, int round)
{
    return round == ROUNDS - 1 && !strcmp(fault, name);
}

static void *release(void *block)
{
    free(block); /* mark: free */
    return NULL;
}

static void in_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    NEED(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void *poll_both(void *requests)
{
    for (int is_done = 0; !is_done;)
        MPI_Testall(2, requests, &is_done, statuses);
    return NULL;
}

static void *send_back(void *request)
{
    MPI_Isend(to, SMALL, MPI_BYTE, SELF, request); /* mark: second */
    return NULL;
}

/* Writes more records than the smallest trace holds, and no transfer among them. */
static void evict_all(void)
{
    for (int i = 0; i < 20000; i++) {
        MPI_Comm copy;
        MPI_Comm_dup(MPI_COMM_SELF, &copy);
        MPI_Comm_free(&copy);
    }
}

static void exchange(int size, int round)
{
    MPI_Request requests[2];
    if (now("freed-after-eviction", round))
        evict_all();
    MPI_Irecv(to, size, MPI_BYTE, SELF, &requests[0]);   /* mark: receive */
    MPI_Isend(from, size, MPI_BYTE, SELF, &requests[1]); /* mark: send */
    if (now("freed", round) || now("freed-after-eviction", round))
        release(from);
    if (now("freed-by-thread", round))
        in_thread(release, from);
    if (now("polled-by-thread", round))
        in_thread(poll_both, requests);
    int skipped = now("unfinished", round);
    MPI_Waitall(2 - skipped, requests + skipped, statuses);
}

/* A second send, whose buffer is the receive's. It is too early in the faulty round. */
static void exchange_and_return(int round)
{
    MPI_Request requests[2];
    MPI_Irecv(to, SMALL, MPI_BYTE, SELF, &requests[0]); /* mark: first */
    MPI_Send(from, SMALL, MPI_BYTE, SELF);
    if (!now("overlap", round) && !now("overlap-by-thread", round))
        MPI_Wait(&requests[0], statuses);
    if (now("overlap-by-thread", round))
        in_thread(send_back, &requests[1]);
    else
        send_back(&requests[1]);
    MPI_Recv(from, SMALL, MPI_BYTE, SELF, statuses);
    MPI_Waitall(2, requests, statuses);
}

/* The wait covers only the copies before its event. */
static void download_and_send(void)
{
    void *device;
    cudaStream_t stream;
    cudaEvent_t event;
    NEED(!cudaMalloc(&device, SMALL) && !cudaHostAlloc((void **)&from, SMALL, 0));
    NEED(!cudaStreamCreate(&stream) && !cudaEventCreate(&event));
    for (int round = 0; round < ROUNDS; round++) {
        cudaMemcpyAsync(from, device, SMALL, cudaMemcpyDeviceToHost, stream); /* mark: copy */
        if (round == ROUNDS - 2 || now("waited", round))
            NEED(!cudaEventRecord(event, stream));
    }
    NEED(!cudaEventSynchronize(event));
    exchange(SMALL, 0);
    NEED(!cudaStreamSynchronize(stream));
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    NEED(argc == 2);
    fault = argv[1];
    bool is_large = !strcmp(fault, "released");
    from = is_large ? map_at(address_for_case(1), WATCHED) : calloc(1, SMALL);
    to = malloc(WATCHED);
    memset(from, 1, SMALL);

    bool uses_gpu = strstr(fault, "waited");
    if (uses_gpu)
        download_and_send();
    for (int round = 0; round < ROUNDS && !uses_gpu; round++) {
        if (now("released", round))
            NEED(raw_syscall(SYS_madvise, from, WATCHED, MADV_DONTNEED, 0, 0) == 0);
        if (!is_large)
            exchange_and_return(round);
        exchange(is_large ? WATCHED : SMALL, round);
    }
    MPI_Finalize();
    return 0;
}
