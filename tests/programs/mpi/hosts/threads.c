/* threads WAVES ROUNDS: each wave starts four threads, which call MPI at once, ROUNDS times. */
#include "hazard.h"

#include <pthread.h>

#define THREADS 4
#define HALF (32 << 10)

static int rounds, peer;

static void *exchange(void *number)
{
    int tag = (long)number;
    for (int round = 0; round < rounds; round++) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        char *buffer = malloc(2 * HALF);
        fill_pattern(buffer, HALF, round);
        MPI_Irecv(buffer + HALF, HALF, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(buffer, HALF, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        NEED(count_wrong_words(buffer + HALF, HALF, round) == 0);
        free(buffer);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int provided, rank, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    NEED(argc == 3 && provided == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer = ranks - 1 - rank;
    rounds = atoi(argv[2]);

    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 128 << 10);
    for (int wave = 0; wave < atoi(argv[1]); wave++) {
        pthread_t threads[THREADS];
        for (long i = 0; i < THREADS; i++)
            NEED(pthread_create(&threads[i], &small_stack, exchange, (void *)i) == 0);
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
    meet_hazard();
    MPI_Finalize();
    return 0;
}
