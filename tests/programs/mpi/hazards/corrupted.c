/* Ways for a message to meet its receive. In the faulty variant, saboteur.c damages one in each. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "cases.h"
#include "saboteur.h"

#include <pthread.h>

#define WORD MPI_UINT64_T
#define WORDS 8
#define ANYONE MPI_ANY_SOURCE, MPI_ANY_TAG

static _Thread_local uint64_t out[WORDS], in[2 * WORDS];

static bool post(MPI_Comm comm, int to, int tag, unsigned pattern, bool is_damaged)
{
    fill_pattern(out, sizeof out, pattern);
    damage_next_message(faulty && is_damaged);
    MPI_Send(out, WORDS, WORD, to, tag, comm); /* mark: post */
    return false;
}

static bool got_wrong(unsigned pattern)
{
    return differs(in, sizeof out, pattern);
}

static bool wildcards(void)
{
    bool wrong = false;
    for (int tag = 0; tag < 5; tag++) {
        if (rank == 0) {
            post(WORLD, 1, tag, tag, tag == 3);
        } else {
            MPI_Recv(in, WORDS, WORD, ANYONE, WORLD, NO_STATUS); /* mark: wildcards receive */
            wrong |= got_wrong(tag);
        }
    }
    return wrong;
}

static bool short_message(void)
{
    if (rank == 0)
        return post(WORLD, 1, 0, 10, true);
    MPI_Recv(in, 2 * WORDS, WORD, 0, 0, WORLD, NO_STATUS); /* mark: short_message receive */
    return got_wrong(10);
}

/* Ranks are reversed, a message of the same tag is overtaken, and the communicator dies early. */
static bool split(void)
{
    MPI_Comm reversed;
    MPI_Request request;
    MPI_Comm_split(WORLD, 0, peer, &reversed);
    if (rank == 0) {
        post(WORLD, 1, 1, 20, false);
        post(reversed, 0, 1, 21, true);
        return MPI_Comm_free(&reversed);
    }
    MPI_Irecv(in, WORDS, WORD, ANYONE, reversed, &request); /* mark: split receive */
    MPI_Comm_free(&reversed);
    MPI_Wait(&request, NO_STATUS);
    return arrives_wrong(sizeof out, 20, 1) || got_wrong(21);
}

static bool inter(void)
{
    MPI_Comm bridge;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, peer, 99, &bridge);
    if (rank == 0)
        post(bridge, 0, 0, 30, true);
    else
        MPI_Recv(in, WORDS, WORD, ANYONE, bridge, NO_STATUS); /* mark: inter receive */
    MPI_Comm_free(&bridge);
    return rank == 1 && got_wrong(30);
}

static bool to_self(void)
{
    MPI_Request request;
    if (rank == 0)
        return false;
    MPI_Irecv(in, WORDS, WORD, 0, 0, MPI_COMM_SELF, &request); /* mark: to_self receive */
    post(MPI_COMM_SELF, 0, 0, 35, true);
    MPI_Wait(&request, NO_STATUS);
    return got_wrong(35);
}

/* The receiver stores the words backwards, with gaps, and frees its datatype early. */
static bool permuted(void)
{
    if (rank == 0)
        return post(WORLD, 1, 0, 40, true);
    MPI_Datatype backwards;
    MPI_Request request;
    uint64_t *last = &in[2 * WORDS - 1];
    MPI_Type_vector(WORDS, 1, -2, WORD, &backwards);
    MPI_Type_commit(&backwards);
    MPI_Irecv(last, 1, backwards, 0, 0, WORLD, &request); /* mark: permuted receive */
    MPI_Type_free(&backwards);
    MPI_Wait(&request, NO_STATUS);
    return last[2 - 2 * WORDS] != pattern_word(40, WORDS - 1);
}

/* The sender's datatype has no gap, yet its order is not that of memory. */
static bool swapped(void)
{
    if (rank == 1) {
        MPI_Recv(in, WORDS, WORD, 0, 0, WORLD, NO_STATUS); /* mark: swapped receive */
        return in[WORDS - 1] != pattern_word(45, WORDS / 2 - 1);
    }
    MPI_Datatype halves;
    MPI_Type_create_indexed_block(2, WORDS / 2, (int[]){WORDS / 2, 0}, WORD, &halves);
    MPI_Type_commit(&halves);
    fill_pattern(out, sizeof out, 45);
    damage_next_message(faulty);
    MPI_Send(out, 1, halves, 1, 0, WORLD); /* mark: swapped send */
    return MPI_Type_free(&halves);
}

static bool persistent(void)
{
    bool wrong = false;
    MPI_Request request;
    MPI_Recv_init(in, WORDS, WORD, ANYONE, WORLD, &request);
    for (int step = 50; step < 53; step++) {
        if (rank == 0) {
            post(WORLD, 1, 0, step, step == 51);
        } else {
            MPI_Start(&request); /* mark: persistent receive */
            MPI_Wait(&request, NO_STATUS);
            wrong |= got_wrong(step);
        }
    }
    MPI_Request_free(&request);
    return wrong;
}

static bool restarted(void)
{
    bool wrong = false;
    MPI_Request request;
    MPI_Send_init(out, WORDS, WORD, peer, 0, WORLD, &request);
    for (int step = 60; step < 63; step++) {
        if (rank == 0) {
            fill_pattern(out, sizeof out, step);
            MPI_Startall(1, &request); /* mark: restarted send */
            MPI_Wait(&request, NO_STATUS);
        } else {
            damage_next_message(faulty && step == 61);
            MPI_Recv(in, WORDS, WORD, 0, 0, WORLD, NO_STATUS); /* mark: restarted receive */
            wrong |= got_wrong(step);
        }
    }
    MPI_Request_free(&request);
    return wrong;
}

static bool probed(void)
{
    if (rank == 0)
        return post(WORLD, 1, 0, 70, false) | post(WORLD, 1, 0, 71, true);
    MPI_Message first, second;
    MPI_Request request;
    MPI_Mprobe(ANYONE, WORLD, &first, NO_STATUS);
    for (int is_matched = 0; !is_matched;)
        MPI_Improbe(ANYONE, WORLD, &is_matched, &second, NO_STATUS);
    MPI_Imrecv(in, WORDS, WORD, &second, &request); /* mark: probed receive */
    MPI_Mrecv(in + WORDS, WORDS, WORD, &first, NO_STATUS);
    MPI_Wait(&request, NO_STATUS);
    return got_wrong(71) || differs(in + WORDS, sizeof out, 70);
}

static bool replace(void)
{
    if (rank == 0)
        return post(WORLD, 1, 0, 80, true) | arrives_wrong(sizeof out, 81, 0);
    fill_pattern(in, sizeof out, 81);
    MPI_Sendrecv_replace(in, WORDS, WORD, 0, 0, 0, 0, WORLD, NO_STATUS); /* mark: replace receive */
    return got_wrong(80);
}

/* All threads use one tag, so any of them may get any message. */
static void *exchange_in_thread(void *number)
{
    uintptr_t wrong = 0, first = 1000 + 100 * (uintptr_t)number;
    for (unsigned pattern = first; pattern < first + 100; pattern++) {
        if (rank == 0) {
            post(WORLD, 1, 0, pattern, pattern == 1150);
        } else {
            MPI_Request request;
            MPI_Irecv(in, WORDS, WORD, 0, 0, WORLD, &request); /* mark: threads receive */
            MPI_Wait(&request, NO_STATUS);
            wrong |= got_wrong(in[0] >> 32);
        }
    }
    return (void *)wrong;
}

static bool threads(void)
{
    pthread_t workers[3];
    bool wrong = false;
    for (uintptr_t i = 0; i < COUNT(workers); i++)
        pthread_create(&workers[i], NULL, exchange_in_thread, (void *)i);
    for (int i = 0; i < COUNT(workers); i++) {
        void *result;
        pthread_join(workers[i], &result);
        wrong |= result != NULL;
    }
    return wrong;
}

MAIN(CASE(wildcards), CASE(short_message), CASE(split), CASE(inter), CASE(to_self), CASE(permuted),
     CASE(swapped), CASE(persistent), CASE(restarted), CASE(probed), CASE(replace), CASE(threads))
